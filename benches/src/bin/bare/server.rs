//! The server, which takes one connection at a time.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;

use crate::cipher::{Cipher, PIECE};
use crate::{DOWNLOAD, ECHO, READ_BUFFER};

/// `unsent` is `TCP_NOTSENT_LOWAT`.
pub(crate) fn run(path: &str, unsent: Option<u32>) -> anyhow::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (mut socket, _) = listener.accept()?;
        socket.set_nodelay(true)?;
        let mut byte = [0];
        socket.read_exact(&mut byte)?;
        #[cfg(target_os = "linux")]
        if let Some(unsent) = unsent {
            socket2::SockRef::from(&socket).set_tcp_notsent_lowat(unsent)?;
        }
        match byte[0] {
            ECHO => echo(&mut socket)?,
            DOWNLOAD => send_on_request(&mut socket, &File::open(path)?)?,
            kind => encrypt_on_request(&mut socket, &File::open(path)?, &Cipher::new(kind)?)?,
        }
    }
}

/// The file's size must be a multiple of [`PIECE`].
fn encrypt_on_request(socket: &mut TcpStream, file: &File, cipher: &Cipher) -> anyhow::Result<()> {
    let mut piece = vec![0; cipher.sealed_len()];
    while socket.read(&mut [0])? > 0 {
        for offset in (0..file.metadata()?.len()).step_by(PIECE) {
            file.read_exact_at(&mut piece[..PIECE], offset)?;
            cipher.seal(&mut piece)?;
            socket.write_all(&piece)?;
        }
    }
    Ok(())
}

fn echo(socket: &mut TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; READ_BUFFER];
    while let len @ 1.. = socket.read(&mut buffer)? {
        socket.write_all(&buffer[..len])?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn send_on_request(socket: &mut TcpStream, file: &File) -> anyhow::Result<()> {
    while socket.read(&mut [0])? > 0 {
        let mut offset = 0;
        while rustix::fs::sendfile(&*socket, file, Some(&mut offset), 1 << 30)? > 0 {}
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn send_on_request(_: &mut TcpStream, _: &File) -> anyhow::Result<()> {
    anyhow::bail!("the comparison needs Linux")
}
