//! A server that shouts each line back. Nothing in it knows about ukl.
//!
//!     cargo xtask run tokio --cpus 2 --publish 7000:7000

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[tokio::main]
async fn main() -> io::Result<()> {
    let listener = TcpListener::bind("[::]:7000").await?;
    println!("Listening on port 7000");
    loop {
        let (stream, _peer) = listener.accept().await?;
        tokio::spawn(shout(stream));
    }
}

async fn shout(stream: TcpStream) -> io::Result<()> {
    let (reader, mut writer) = stream.into_split();
    let mut lines = BufReader::new(reader).lines();
    while let Some(line) = lines.next_line().await? {
        writer.write_all(format!("{}\n", line.to_uppercase()).as_bytes()).await?;
    }
    Ok(())
}
