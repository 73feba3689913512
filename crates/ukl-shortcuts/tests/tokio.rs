//! The types for tokio, in an ordinary process.

#![cfg(feature = "tokio")]

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use ukl_shortcuts::tokio::{ReuniteError, TcpListener, TcpStream};

async fn connected_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let client = TcpStream::connect(listener.local_addr()?).await?;
    let (server, _) = listener.accept().await?;
    Ok((client, server))
}

/// Being generic, this needs the traits on the wrapper itself.
fn descriptor(socket: &(impl AsFd + AsRawFd)) -> RawFd {
    assert_eq!(socket.as_fd().as_raw_fd(), socket.as_raw_fd());
    socket.as_raw_fd()
}

#[tokio::test]
async fn halves_echo_more_than_the_buffers_hold() -> io::Result<()> {
    let (client, mut server) = connected_pair().await?;
    let data: Vec<u8> = (0..16_000_000u32).map(|index| (index % 251) as u8).collect();

    tokio::spawn(async move {
        let (mut reader, mut writer) = server.split();
        tokio::io::copy(&mut reader, &mut writer).await?;
        writer.shutdown().await
    });
    let (mut reader, mut writer) = client.into_split();
    let sent = data.clone();
    // Dropping the half is what ends the echo.
    tokio::spawn(async move { writer.write_all(&sent).await });

    let mut echoed = Vec::new();
    reader.read_to_end(&mut echoed).await?;
    assert!(echoed == data);
    Ok(())
}

#[tokio::test]
async fn only_halves_of_one_stream_reunite() -> io::Result<()> {
    let (client, server) = connected_pair().await?;
    let (client_reader, client_writer) = client.into_split();
    let (server_reader, server_writer) = server.into_split();
    assert_eq!(client_reader.local_addr()?, server_writer.peer_addr()?);

    let ReuniteError(client_reader, server_writer) =
        client_reader.reunite(server_writer).unwrap_err();
    let mut client = client_reader.reunite(client_writer).unwrap();
    let mut server = server_writer.reunite(server_reader).unwrap();
    server.write_u8(7).await?;
    assert_eq!(client.read_u8().await?, 7);
    Ok(())
}

#[tokio::test]
async fn a_forgotten_half_leaves_the_connection_open() -> io::Result<()> {
    let (client, mut server) = connected_pair().await?;
    let (reader, writer) = client.into_split();
    writer.forget();

    reader.writable().await?;
    assert_eq!(reader.try_write(&[7])?, 1);
    assert_eq!(server.read_u8().await?, 7);
    Ok(())
}

#[tokio::test]
async fn conversions_keep_the_socket() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let listener_fd = descriptor(&listener);
    let listener = TcpListener::from(tokio::net::TcpListener::from(listener));
    let listener = TcpListener::try_from(listener.into_std()?)?;
    assert_eq!(descriptor(&listener), listener_fd);

    let client = TcpStream::connect(listener.local_addr()?).await?;
    let client_fd = descriptor(&client);
    let client = TcpStream::from(tokio::net::TcpStream::from(client));
    let mut client = TcpStream::try_from(client.into_std()?)?;
    assert_eq!(descriptor(&client), client_fd);

    let (mut server, _) = listener.accept().await?;
    server.write_u8(7).await?;
    assert_eq!(client.read_u8().await?, 7);
    Ok(())
}
