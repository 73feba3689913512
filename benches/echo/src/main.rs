//! A TCP echo server on one thread, for small messages. It uses epoll, unless it is given
//! the argument `io_uring`.

mod uring;

use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::{env, io};

use mio::{Events, Interest, Poll, Token};
use ukl_shortcuts::{Errno, RecvFlags, SendBatch, SendFlags, tcp};

const LISTENER: Token = Token(usize::MAX);
const BUFFER: usize = 2048;

fn main() -> io::Result<()> {
    let listener = TcpListener::bind("0.0.0.0:7000")?;
    // SAFETY: listen takes no pointer. The backlog of std's is too short for the clients.
    unsafe { libc::listen(listener.as_raw_fd(), 4096) };
    if env::args().any(|arg| arg == "io_uring") { uring::serve(&listener) } else { serve(listener) }
}

fn serve(listener: TcpListener) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let mut listener = mio::net::TcpListener::from_std(listener);
    let mut poll = Poll::new()?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let mut events = Events::with_capacity(1024);
    // A connection's token is its index here.
    let mut streams = Vec::new();
    let mut buffer = [0; BUFFER];
    loop {
        poll.poll(&mut events, None)?;
        let _batch = SendBatch::begin();
        for token in events.iter().map(mio::event::Event::token) {
            if token == LISTENER {
                while let Ok((mut stream, _)) = listener.accept() {
                    stream.set_nodelay(true)?;
                    poll.registry().register(
                        &mut stream,
                        Token(streams.len()),
                        Interest::READABLE,
                    )?;
                    streams.push(stream);
                }
                continue;
            }
            match tcp::recv(&streams[token.0], &mut buffer, RecvFlags::empty()) {
                Ok(0) | Err(Errno::AGAIN | Errno::CONNRESET) => {}
                received => {
                    let count = received?;
                    assert!(count < BUFFER, "a message is too long");
                    assert_eq!(
                        tcp::send(&streams[token.0], &buffer[..count], SendFlags::NOSIGNAL)?,
                        count
                    );
                }
            }
        }
    }
}
