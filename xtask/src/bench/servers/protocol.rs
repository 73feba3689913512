//! What is said to each kind of server, and what it must answer.

use anyhow::{Result, ensure};

use super::shape::Shape;

/// The values that a store holds, of the usual size. It holds fewer of a larger one.
const KEYS: usize = 1_000;
const STORED_BYTES: usize = 4 << 20;

/// What the servers of benches/axum and benches/go answer.
const GREETING: &str = "Hello, World!";

/// The size of the file that nginx serves.
const FILE_BYTES: usize = 600;

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Redis,
    Memcached,
    Echo,
    /// HTTP, for a short text.
    Greeting,
    /// HTTP, for [`file`].
    File,
}

/// A request, and the only right reply to it.
pub struct Exchange {
    pub request: Vec<u8>,
    pub reply: Reply,
    pub lifetime: Lifetime,
}

pub enum Reply {
    Exactly(Vec<u8>),
    /// HTTP's status 200, with any headers, and this body.
    Page(Vec<u8>),
}

/// What becomes of the connection after an exchange.
#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    Lasting,
    ClientCloses,
    ServerCloses,
}

/// The exchanges of one shape of request.
#[derive(Default)]
pub struct Script {
    /// Each is made once, to give the server its data.
    pub stores: Vec<Exchange>,
    pub measured: Vec<Exchange>,
}

/// The content of the file that nginx serves.
pub fn file() -> String {
    "x".repeat(FILE_BYTES)
}

impl Protocol {
    pub fn script(self, shape: Shape) -> Script {
        let size = shape.value_bytes();
        let mut script = Script::default();
        for number in 0..KEYS.min(STORED_BYTES / size) {
            let key = format!("key:{number:06}");
            let value = format!("{number:032}").repeat(size / 32);
            script.stores.extend(self.store(&key, &value));
            script.measured.extend(match shape {
                Shape::Set => self.store(&key, &value),
                _ => Some(self.fetch(&key, &value, shape)),
            });
        }
        script
    }

    fn store(self, key: &str, value: &str) -> Option<Exchange> {
        let (request, reply) = match self {
            Self::Redis => (format!("*3\r\n{}{}{}", bulk("SET"), bulk(key), bulk(value)), "+OK"),
            Self::Memcached => (format!("set {key} 0 0 {}\r\n{value}\r\n", value.len()), "STORED"),
            Self::Echo | Self::Greeting | Self::File => return None,
        };
        let reply = Reply::Exactly(format!("{reply}\r\n").into());
        Some(Exchange { request: request.into(), reply, lifetime: Lifetime::Lasting })
    }

    fn fetch(self, key: &str, value: &str, shape: Shape) -> Exchange {
        let (request, reply) = match self {
            Self::Redis => (format!("*2\r\n{}{}", bulk("GET"), bulk(key)), bulk(value)),
            Self::Memcached => (
                format!("get {key}\r\n"),
                format!("VALUE {key} 0 {}\r\n{value}\r\nEND\r\n", value.len()),
            ),
            Self::Echo => (value.to_owned(), value.to_owned()),
            Self::Greeting => return page(GREETING.to_owned(), shape),
            Self::File => return page(file(), shape),
        };
        let times = shape.requests_at_once();
        let is_brief = shape == Shape::Connect;
        Exchange {
            request: request.repeat(times).into(),
            reply: Reply::Exactly(reply.repeat(times).into()),
            lifetime: if is_brief { Lifetime::ClientCloses } else { Lifetime::Lasting },
        }
    }
}

fn bulk(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

fn page(body: String, shape: Shape) -> Exchange {
    let (header, lifetime) = match shape {
        Shape::Connect => ("Connection: close\r\n", Lifetime::ServerCloses),
        _ => ("", Lifetime::Lasting),
    };
    let request = format!("GET /index.html HTTP/1.1\r\nHost: guest\r\n{header}\r\n");
    Exchange { request: request.into(), reply: Reply::Page(body.into()), lifetime }
}

impl Reply {
    /// Whether `received` is all of this reply. It fails if that is not even its beginning.
    pub fn is_whole(&self, received: &[u8]) -> Result<bool> {
        let wrong = || format!("the server sent `{}`", received.escape_ascii());
        let (expected, got) = match self {
            Self::Exactly(expected) => (expected, received),
            Self::Page(body) => {
                let blank_line = received.windows(4).position(|bytes| bytes == b"\r\n\r\n");
                let Some(headers_end) = blank_line else { return Ok(false) };
                ensure!(received.starts_with(b"HTTP/1.1 200 "), wrong());
                (body, &received[headers_end + 4..])
            }
        };
        ensure!(expected.starts_with(got), "{}, not `{}`", wrong(), expected.escape_ascii());
        Ok(got.len() == expected.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_partial_whole_or_wrong() {
        let exact = Reply::Exactly(b"+OK\r\n".into());
        assert!(!exact.is_whole(b"+O").unwrap());
        assert!(exact.is_whole(b"+OK\r\n").unwrap());
        assert!(exact.is_whole(b"+OK\r\n+").is_err());

        let page = Reply::Page(b"body".into());
        assert!(!page.is_whole(b"HTTP/1.1 200 OK\r\nDate: today\r\n").unwrap());
        assert!(!page.is_whole(b"HTTP/1.1 200 OK\r\n\r\nbo").unwrap());
        assert!(page.is_whole(b"HTTP/1.1 200 OK\r\n\r\nbody").unwrap());
        assert!(page.is_whole(b"HTTP/1.1 200 OK\r\n\r\nbode").is_err());
        assert!(page.is_whole(b"HTTP/1.1 404 Not Found\r\n\r\nbody").is_err());
    }
}
