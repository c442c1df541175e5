use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use emberwire_buffer::{Error as FileError, FileSegment};
use nix::sys::socket::MsgFlags;
use socket2::SockRef;
use tokio::io::{AsyncWrite, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;

use super::{BATCH, SMALL, scratch};
use crate::bootstrap::Encrypter;

/// The writing half of a connection. Under a cipher it buffers a batch, until it is flushed.
pub(crate) struct Output {
    sink: Sink,
    encrypter: Option<Box<dyn Encrypter>>,
    ciphertext: BytesMut,
    corked: bool,
}

struct Sink {
    socket: Socket,
    sent: u64,
    /// Whether the kernel may be keeping a partial packet, in the belief that more is coming.
    held_back: bool,
}

enum Socket {
    Tcp(Arc<OwnedWriteHalf>),
    Other(Box<dyn AsyncWrite + Send + Unpin>),
}

impl Output {
    pub(super) fn tcp(socket: Arc<OwnedWriteHalf>) -> Self {
        Self::new(Socket::Tcp(socket))
    }

    pub(super) fn other(socket: Box<dyn AsyncWrite + Send + Unpin>) -> Self {
        Self::new(Socket::Other(socket))
    }

    fn new(socket: Socket) -> Self {
        Self {
            sink: Sink { socket, sent: 0, held_back: false },
            encrypter: None,
            ciphertext: BytesMut::new(),
            corked: false,
        }
    }

    pub(crate) fn set_encrypter(&mut self, encrypter: Box<dyn Encrypter>) {
        self.encrypter = Some(encrypter);
    }

    /// The bytes that the socket has taken.
    pub(crate) fn sent(&self) -> u64 {
        self.sink.sent
    }

    /// Counts what [`Sendfile`] sent. Until a file's last byte, it tells the kernel that more is
    /// coming.
    pub(crate) fn count_sent(&mut self, len: usize, finished: bool) {
        self.sink.sent += len as u64;
        self.sink.held_back = !finished;
    }

    pub(crate) fn held(&self) -> usize {
        self.ciphertext.capacity()
    }

    /// The socket, if files can go to it as they are.
    pub(crate) fn sendfile(&self) -> Option<Sendfile> {
        match (&self.sink.socket, &self.encrypter) {
            (Socket::Tcp(socket), None) if cfg!(target_os = "linux") => {
                Some(Sendfile(socket.clone()))
            }
            _ => None,
        }
    }

    /// Holds partial packets back until the next flush. `sendfile` has no flag for that, so each of a
    /// run of files would otherwise end in a small packet of its own.
    pub(crate) fn cork(&mut self) {
        if !self.corked {
            self.set_corked(true);
        }
    }

    /// Clearing the option sends any partial packet, even if it was not set.
    fn set_corked(&mut self, corked: bool) {
        #[cfg(target_os = "linux")]
        if let Socket::Tcp(socket) = &self.sink.socket {
            // It fails only on a dead socket, which the next write reports.
            let _ = SockRef::from(stream(socket)).set_tcp_cork(corked);
        }
        self.corked = corked;
    }

    /// Takes some bytes of `pieces`, none of which is empty. `more` says that a file follows at
    /// once, so that the kernel can put both in one packet. A cipher buffers up to `batch` bytes.
    pub(crate) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
        more: bool,
        batch: usize,
    ) -> Poll<io::Result<usize>> {
        let Some(encrypter) = &mut self.encrypter else {
            return self.sink.poll_write(cx, pieces, more);
        };
        let plaintext = &pieces[0][..pieces[0].len().min(batch)];
        if self.ciphertext.len() + plaintext.len() > batch + SMALL {
            ready!(self.sink.poll_drain(cx, &mut self.ciphertext))?;
        }
        if plaintext.len() > BATCH / 8 {
            scratch::reserve(&mut self.ciphertext, plaintext.len() + 1024);
        }
        encrypter.encrypt(plaintext, &mut self.ciphertext)?;
        Poll::Ready(Ok(plaintext.len()))
    }

    pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.sink.poll_drain(cx, &mut self.ciphertext))?;
        scratch::release(&mut self.ciphertext);
        // A partial packet counts as unsent, and can alone keep the socket from becoming writable.
        if std::mem::take(&mut self.sink.held_back) || self.corked {
            self.set_corked(false);
        }
        match &mut self.sink.socket {
            Socket::Tcp(_) => Poll::Ready(Ok(())),
            Socket::Other(socket) => Pin::new(socket).poll_flush(cx),
        }
    }

    pub(crate) fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.sink.socket {
            Socket::Tcp(socket) => {
                Poll::Ready(SockRef::from(stream(socket)).shutdown(std::net::Shutdown::Write))
            }
            Socket::Other(socket) => Pin::new(socket).poll_shutdown(cx),
        }
    }

    pub(crate) async fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let written = poll_fn(|cx| self.poll_write(cx, &[IoSlice::new(bytes)], false, BATCH));
            bytes = &bytes[written.await?..];
        }
        poll_fn(|cx| self.poll_flush(cx)).await
    }
}

impl Sink {
    fn poll_drain(&mut self, cx: &mut Context<'_>, bytes: &mut BytesMut) -> Poll<io::Result<()>> {
        while !bytes.is_empty() {
            let written = ready!(self.poll_write(cx, &[IoSlice::new(bytes)], false))?;
            bytes.advance(written);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
        more: bool,
    ) -> Poll<io::Result<usize>> {
        let written = match &mut self.socket {
            Socket::Other(socket) => ready!(Pin::new(socket).poll_write_vectored(cx, pieces))?,
            Socket::Tcp(socket) => loop {
                let socket = stream(socket);
                ready!(socket.poll_write_ready(cx))?;
                let send = || match pieces {
                    [piece] => SockRef::from(socket).send_with_flags(piece, flags(more)),
                    _ => SockRef::from(socket).send_vectored_with_flags(pieces, flags(more)),
                };
                match socket.try_io(Interest::WRITABLE, send) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    result => break result?,
                }
            },
        };
        self.sent += written as u64;
        self.held_back = more;
        Poll::Ready(if written == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(written) })
    }
}

/// A plain TCP socket, which any thread can send a file to.
pub(crate) struct Sendfile(Arc<OwnedWriteHalf>);

impl Sendfile {
    pub(crate) fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        stream(&self.0).poll_write_ready(cx)
    }

    /// Sends as much of `segment` as the socket has room for, which may be nothing.
    pub(crate) fn send(&self, mut segment: FileSegment) -> Result<usize, FileError> {
        let socket = stream(&self.0);
        let sent = socket.try_io(Interest::WRITABLE, || match segment.send_to(socket) {
            Err(FileError::Socket(cause)) => Err(cause),
            result => Ok(result),
        });
        match sent {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(0),
            sent => sent.map_err(FileError::Socket)?,
        }
    }
}

fn stream(socket: &OwnedWriteHalf) -> &TcpStream {
    socket.as_ref()
}

#[cfg(target_os = "linux")]
fn flags(more: bool) -> i32 {
    MsgFlags::MSG_NOSIGNAL.bits() | if more { nix::libc::MSG_MORE } else { 0 }
}

#[cfg(not(target_os = "linux"))]
fn flags(_more: bool) -> i32 {
    MsgFlags::empty().bits()
}
