//! The socket calls, in an ordinary process.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{TcpListener, TcpStream, UdpSocket};

use ukl_shortcuts::{Errno, RecvFlags, SendFlags, spare_capacity, tcp, udp};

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

#[test]
fn a_stream_fills_an_uninitialised_slice_or_extends_a_vector() {
    let (client, server) = tcp_pair();
    tcp::send(&client, b"one", SendFlags::empty()).unwrap();
    let mut buffer = [MaybeUninit::uninit(); 8];
    let (received, rest) = tcp::recv_uninit(&server, &mut buffer[1..], RecvFlags::PEEK).unwrap();
    assert_eq!(received, b"one");
    assert_eq!(rest.len(), 4);

    let mut text = Vec::with_capacity(64);
    text.extend(b"just ");
    assert_eq!(tcp::recv_uninit(&server, spare_capacity(&mut text), RecvFlags::empty()), Ok(3));
    let nothing = tcp::recv_uninit(&server, spare_capacity(&mut text), RecvFlags::DONTWAIT);
    assert_eq!(nothing, Err(Errno::AGAIN));
    assert_eq!(text, b"just one");

    // With this flag, TCP would count bytes that it has not written.
    let discard = RecvFlags::from_bits_retain(libc::MSG_TRUNC as u32) | RecvFlags::DONTWAIT;
    assert_eq!(tcp::recv_uninit(&server, spare_capacity(&mut text), discard), Err(Errno::INVAL));
}

#[test]
fn each_way_of_receiving_a_datagram_keeps_what_fits() {
    let (sender, receiver) = udp_pair();
    for _ in 0..3 {
        udp::send(&sender, b"datagram", SendFlags::empty()).unwrap();
    }

    let mut initialised = [0; 4];
    assert_eq!(udp::recv(&receiver, &mut initialised, RecvFlags::empty()), Ok(4));
    assert_eq!(&initialised, b"data");

    let mut buffer = [MaybeUninit::uninit(); 4];
    let (received, rest) = udp::recv_uninit(&receiver, &mut buffer, RecvFlags::empty()).unwrap();
    assert_eq!(received, b"data");
    assert!(rest.is_empty());

    let mut whole = Vec::with_capacity(64);
    let result = udp::recv_from_uninit(&receiver, spare_capacity(&mut whole), RecvFlags::empty());
    assert_eq!(result, Ok((8, sender.local_addr().ok())));
    assert_eq!(whole, b"datagram");
}
