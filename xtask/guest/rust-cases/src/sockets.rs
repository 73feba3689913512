//! Each way of using a socket takes its shortcut.

use std::mem::MaybeUninit;
use std::net::{TcpListener, TcpStream, UdpSocket};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use ukl_shortcuts::{
    Counters, Mode, RecvFlags, SendFlags, counters, mode, spare_capacity, tcp, udp,
};

/// Whether `counter` has risen since `before` in shortcut mode, and in no other.
fn took_shortcut(before: Counters, counter: fn(Counters) -> u64) -> bool {
    let risen = counter(counters()) > counter(before);
    risen == (mode() == Mode::Shortcut)
}

/// Checks that `call` takes the shortcut. It has several tries, because a call that is interrupted
/// on its way into the gate is made again as the ordinary system call.
fn check_shortcut(counter: fn(Counters) -> u64, mut call: impl FnMut()) {
    let before = counters();
    for _ in 0..8 {
        call();
    }
    assert!(took_shortcut(before, counter));
}

pub fn uninitialised_buffers_take_the_shortcut() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (server, _) = listener.accept().unwrap();
    let mut text = Vec::with_capacity(64);
    check_shortcut(
        |counters| counters.tcp_recv,
        || {
            tcp::send(&client, b"ab", SendFlags::empty()).unwrap();
            tcp::recv_uninit(&server, spare_capacity(&mut text), RecvFlags::empty()).unwrap();
        },
    );
    assert_eq!(text, b"ab".repeat(8));
}

pub fn each_udp_receive_takes_the_shortcut() {
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    let receiver = UdpSocket::bind("127.0.0.1:0").unwrap();
    sender.send_to(b"ping", receiver.local_addr().unwrap()).unwrap();
    let udp_recv = |counters: Counters| counters.udp_recv;
    let peek = RecvFlags::PEEK;

    check_shortcut(udp_recv, || {
        let mut buffer = [0; 4];
        assert_eq!(udp::recv(&receiver, &mut buffer, peek), Ok(4));
        assert_eq!(&buffer, b"ping");
    });
    check_shortcut(udp_recv, || {
        let mut buffer = [MaybeUninit::uninit(); 8];
        let (received, _) = udp::recv_uninit(&receiver, &mut buffer, peek).unwrap();
        assert_eq!(received, b"ping");
    });
    check_shortcut(udp_recv, || {
        let mut received = Vec::with_capacity(8);
        let result = udp::recv_from_uninit(&receiver, spare_capacity(&mut received), peek);
        assert_eq!(result, Ok((4, sender.local_addr().ok())));
        assert_eq!(received, b"ping");
    });
}

/// Checks that bytes go from `writer` to `reader`, and that both take the shortcut.
async fn check_transfer(mut writer: impl AsyncWrite + Unpin, mut reader: impl AsyncRead + Unpin) {
    let before = counters();
    for number in 0..8 {
        writer.write_u32(number).await.unwrap();
        assert_eq!(reader.read_u32().await.unwrap(), number);
    }
    assert!(took_shortcut(before, |counters| counters.tcp_send));
    assert!(took_shortcut(before, |counters| counters.tcp_recv));
}

pub fn tokios_halves_take_the_shortcut() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    listener.set_nonblocking(true).unwrap();
    client.set_nonblocking(true).unwrap();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    runtime.block_on(async {
        let listener = ukl_shortcuts::tokio::TcpListener::from_std(listener).unwrap();
        let mut client = ukl_shortcuts::tokio::TcpStream::from_std(client).unwrap();
        let (mut server, _) = listener.accept().await.unwrap();

        let (_, writer) = client.split();
        let (reader, _) = server.split();
        check_transfer(writer, reader).await;

        let (_, writer) = client.into_split();
        let (reader, _) = server.into_split();
        check_transfer(writer, reader).await;
    });
}
