//! The socket calls, in an ordinary process.

use std::io::{IoSlice, IoSliceMut};
use std::net::{TcpListener, TcpStream, UdpSocket};

use ukl_shortcuts::{Errno, RecvFlags, SendFlags, tcp, udp};

fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (server, _) = listener.accept().unwrap();
    (client, server)
}

/// A sender, and the receiver that it is connected to.
fn udp_pair() -> (UdpSocket, UdpSocket) {
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    let receiver = UdpSocket::bind("127.0.0.1:0").unwrap();
    sender.connect(receiver.local_addr().unwrap()).unwrap();
    (sender, receiver)
}

#[test]
fn an_unknown_flag_is_an_error_and_moves_nothing() {
    let zero_copy = SendFlags::from_bits_retain(libc::MSG_ZEROCOPY as u32);
    let truncate = RecvFlags::from_bits_retain(libc::MSG_TRUNC as u32) | RecvFlags::DONTWAIT;
    let mut byte = [0];

    let (client, server) = tcp_pair();
    assert_eq!(tcp::send(&client, b"x", zero_copy), Err(Errno::INVAL));
    assert_eq!(tcp::send_vectored(&client, &[IoSlice::new(b"x")], zero_copy), Err(Errno::INVAL));
    assert_eq!(tcp::recv(&server, &mut byte, truncate), Err(Errno::INVAL));
    let buffers = &mut [IoSliceMut::new(&mut byte)];
    assert_eq!(tcp::recv_vectored(&server, buffers, truncate), Err(Errno::INVAL));
    assert_eq!(tcp::recv(&server, &mut byte, RecvFlags::DONTWAIT), Err(Errno::AGAIN));

    let (sender, receiver) = udp_pair();
    let address = receiver.local_addr().unwrap();
    assert_eq!(udp::send(&sender, b"x", zero_copy), Err(Errno::INVAL));
    assert_eq!(udp::send_to(&sender, b"x", zero_copy, address), Err(Errno::INVAL));
    assert_eq!(udp::recv_from(&receiver, &mut byte, truncate), Err(Errno::INVAL));
    assert_eq!(udp::recv_from(&receiver, &mut byte, RecvFlags::DONTWAIT), Err(Errno::AGAIN));
}
