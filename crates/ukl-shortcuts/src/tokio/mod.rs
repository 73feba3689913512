//! A stream and a listener for tokio. Tokio still waits for readiness; only the transfers take
//! the shortcut.
//!
//! With the `axum` feature, `axum::serve` takes the listener.
//!
//! ```
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//! use ukl_shortcuts::tokio::{TcpListener, TcpStream};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! let listener = TcpListener::bind("127.0.0.1:0").await?;
//! let mut client = TcpStream::connect(listener.local_addr()?).await?;
//! let (mut server, _) = listener.accept().await?;
//!
//! client.write_u32(7).await?;
//! assert_eq!(server.read_u32().await?, 7);
//! # Ok(())
//! # }
//! ```

mod listener;
mod split;
mod stream;
mod transfer;

pub use listener::TcpListener;
pub use split::{OwnedReadHalf, OwnedWriteHalf, ReadHalf, ReuniteError, WriteHalf};
pub use stream::TcpStream;
