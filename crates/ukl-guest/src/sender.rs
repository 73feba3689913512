//! The sending half of a connection to init, which several threads share.

use std::marker::PhantomData;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;
use ukl_protocol::Frame;

/// Sends whole frames, whose messages are of the type `Message`.
#[derive(Clone)]
pub struct Sender<Message> {
    socket: Arc<Mutex<UnixStream>>,
    message: PhantomData<Message>,
}

impl<Message: Serialize + DeserializeOwned> Sender<Message> {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket: Arc::new(Mutex::new(socket)), message: PhantomData }
    }

    /// A failure means that the guest has ended, which the receiving half reports.
    pub fn send(&self, frame: &Frame<Message>) {
        let socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = frame.write_to(&*socket);
    }

    /// Sends `first`, runs `work`, and sends `last`, with no other thread's frame between them.
    pub fn tell_around<T>(&self, first: Message, work: impl FnOnce() -> T, last: Message) -> T {
        let socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = Frame::Message(first).write_to(&*socket);
        let result = work();
        let _ = Frame::Message(last).write_to(&*socket);
        result
    }

    pub fn tell(&self, message: Message) {
        self.send(&Frame::Message(message));
    }
}
