//! The host's ends of a guest process's standard streams.

use std::io::{self, Read, Write};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use ukl_protocol::Stream;

const INPUT_CHUNK: usize = 32 << 10;

/// The host's ends of a process's streams.
pub struct Streams {
    /// Standard input.
    pub input: Box<dyn Read + Send>,
    /// Standard output.
    pub output: Box<dyn Write + Send>,
    /// Standard error.
    pub error: Box<dyn Write + Send>,
}

impl Streams {
    /// This process's own.
    pub fn inherit() -> Self {
        Self {
            input: Box::new(io::stdin()),
            output: Box::new(io::stdout()),
            error: Box::new(io::stderr()),
        }
    }

    /// No input, and output kept in memory.
    pub fn capture(output: &Capture, error: &Capture) -> Self {
        Self {
            input: Box::new(io::empty()),
            output: Box::new(output.clone()),
            error: Box::new(error.clone()),
        }
    }

    /// The two directions, which different threads serve.
    pub(crate) fn split(self) -> (Source, Sinks) {
        (Source(self.input), Sinks { output: self.output, error: self.error })
    }
}

/// A stream's bytes so far.
#[derive(Clone, Debug, Default)]
pub struct Capture(Arc<Mutex<Vec<u8>>>);

impl Capture {
    /// The bytes, as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap_or_else(PoisonError::into_inner)).into_owned()
    }
}

impl Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Standard input.
pub(crate) struct Source(Box<dyn Read + Send>);

impl Source {
    /// Gives `send` a piece each time that the guest asks for one, until the input ends.
    pub fn feed(mut self, requests: &Receiver<()>, send: impl Fn(Vec<u8>)) {
        let mut buffer = vec![0; INPUT_CHUNK];
        while requests.recv().is_ok() {
            match patiently(|| self.0.read(&mut buffer)) {
                Ok(0) | Err(_) => return,
                Ok(count) => send(buffer[..count].to_vec()),
            }
        }
    }
}

/// Standard output and standard error.
pub(crate) struct Sinks {
    output: Box<dyn Write + Send>,
    error: Box<dyn Write + Send>,
}

impl Sinks {
    /// Writes all of `bytes` to `stream`, and flushes it.
    pub fn write(&mut self, stream: Stream, mut bytes: &[u8]) -> io::Result<()> {
        let sink = self.sink(stream);
        while !bytes.is_empty() {
            match patiently(|| sink.write(bytes))? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => bytes = &bytes[count..],
            }
        }
        patiently(|| sink.flush())
    }

    /// Discards whatever else comes for `stream`.
    pub fn close(&mut self, stream: Stream) {
        *self.sink(stream) = Box::new(io::sink());
    }

    fn sink(&mut self, stream: Stream) -> &mut Box<dyn Write + Send> {
        if stream == Stream::Error { &mut self.error } else { &mut self.output }
    }
}

/// Repeats `operation` until it has a lasting result. Whoever started us may have left a stream
/// non-blocking.
fn patiently<T>(mut operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match operation() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(1));
            }
            result => return result,
        }
    }
}
