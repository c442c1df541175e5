//! Setting a socket up, and closing it without losing what was sent.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};

use super::input::Input;
use super::output::{Hangup, Output};
use crate::conf::TransportConf;

/// How much a socket may hold that it has not yet sent. This is all that a small answer can queue
/// behind in the kernel. Below the 64 KiB of a full packet, it also halves the CPU time of bulk
/// transfers where the kernel would pace a backlog with a timer for each packet.
#[cfg(target_os = "linux")]
const UNSENT: u32 = 32 << 10;

/// How long a closing connection goes on reading. Closing a socket that has unread input resets it,
/// and the peer could then lose what was last sent to it.
const LINGER: Duration = Duration::from_secs(2);

pub(crate) struct Wire {
    pub(crate) input: Input,
    pub(crate) output: Output,
}

/// What a connection runs over.
pub(crate) enum Socket {
    Tcp(TcpStream),
    Other(Box<dyn Duplex>),
}

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Duplex for T {}

impl Wire {
    pub(crate) fn new(socket: Socket) -> Self {
        match socket {
            Socket::Tcp(socket) => {
                let (read, write) = socket.into_split();
                Self { input: Input::new(Box::new(read)), output: Output::tcp(write) }
            }
            Socket::Other(socket) => {
                let (read, write) = tokio::io::split(socket);
                Self { input: Input::new(Box::new(read)), output: Output::other(write) }
            }
        }
    }
}

/// Ends this direction, then discards input until the peer has ended the other.
pub(crate) async fn linger(input: &mut Input, output: &Hangup) {
    let linger = std::future::poll_fn(|cx| {
        std::task::ready!(output.poll_shutdown(cx))?;
        input.poll_discard(cx)
    });
    let _: Result<io::Result<()>, _> = tokio::time::timeout(LINGER, linger).await;
}

#[cfg(feature = "tls")]
impl Socket {
    pub(crate) fn boxed(self) -> Box<dyn Duplex> {
        match self {
            Self::Tcp(socket) => Box::new(socket),
            Self::Other(socket) => socket,
        }
    }
}

/// A socket with the buffer sizes of `conf`, which must be set before it connects or listens.
pub(crate) fn new_socket(ipv4: bool, conf: &TransportConf) -> io::Result<TcpSocket> {
    let socket = if ipv4 { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if let Some(size) = conf.receive_buffer() {
        socket.set_recv_buffer_size(size)?;
    }
    if let Some(size) = conf.send_buffer() {
        socket.set_send_buffer_size(size)?;
    }
    Ok(socket)
}

/// Sets the options of a connected socket.
pub(crate) fn tune(socket: &TcpStream, keepalive: bool) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let socket = socket2::SockRef::from(socket);
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(UNSENT)?;
    if keepalive { socket.set_keepalive(true) } else { Ok(()) }
}
