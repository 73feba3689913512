//! Uses the public API of ukl-shortcuts, in shortcut mode. Only the `axum` feature is left out.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{self, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::parent_id;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use ukl_shortcuts::{
    Bypass, Counters, Errno, KernelFunction, Mode, PinnedBuffer, RecvFlags, RunToCompletion,
    SendBatch, SendFlags, counters, kernel_function, mode, tcp, udp,
};

fn main() -> io::Result<()> {
    assert_eq!(ring(), 0);
    check_cargo_settings();
    check_status();
    check_constants();
    check_tcp_functions()?;
    check_tcp_stream()?;
    check_udp()?;
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(check_tokio())?;
    check_bypass();
    check_sections()?;
    check_pinned_memory()?;
    check_kernel_calls();
    println!("the Rust interface works in ring 0");
    Ok(())
}

fn ring() -> u16 {
    let selector: u16;
    // SAFETY: reading CS has no effect.
    unsafe { std::arch::asm!("mov {:x}, cs", out(reg) selector) };
    selector & 3
}

fn check_cargo_settings() {
    assert!(cfg!(feature = "chosen"));
    assert!(!cfg!(feature = "unwanted"));
    assert!(!cfg!(debug_assertions));
}

fn check_status() {
    assert_eq!(mode(), Mode::Shortcut);
    let modes = [Mode::Linux, Mode::Base, Mode::Bypass, Mode::Shortcut];
    assert!(modes.is_sorted());
    assert_eq!(modes.map(|mode| mode.to_string()), ["linux", "base", "bypass", "shortcut"]);

    let zero = Counters::default();
    let calls = [zero.full, zero.bypass, zero.bypass_exit_work, zero.leaf, zero.ret];
    let sockets = [zero.tcp_send, zero.tcp_recv, zero.udp_send, zero.udp_recv, zero.fallback];
    let others = [zero.deferred, zero.overruns, zero.batched, zero.requests, zero.replies];
    assert_eq!([calls, sockets, others], [[0u64; 5]; 3]);
    assert_ne!(counters(), zero);
}

fn check_constants() {
    let errors = [
        (Errno::INTR, 4),
        (Errno::AGAIN, 11),
        (Errno::NOMEM, 12),
        (Errno::INVAL, 22),
        (Errno::PIPE, 32),
        (Errno::NOSYS, 38),
        (Errno::CONNRESET, 104),
    ];
    for (errno, number) in errors {
        assert_eq!(errno.raw_os_error(), number);
        assert_eq!(io::Error::from(errno).raw_os_error(), Some(number));
    }
    assert_eq!(Errno::AGAIN.kind(), io::ErrorKind::WouldBlock);
    let error: &dyn std::error::Error = &Errno::PIPE;
    assert!(error.to_string().starts_with("Broken pipe"));

    let sending = [SendFlags::OOB, SendFlags::DONTWAIT, SendFlags::NOSIGNAL, SendFlags::MORE];
    assert_eq!(sending.map(|flag| flag.bits()), [0x1, 0x40, 0x4000, 0x8000]);
    let receiving = [RecvFlags::OOB, RecvFlags::PEEK, RecvFlags::DONTWAIT, RecvFlags::WAITALL];
    assert_eq!(receiving.map(|flag| flag.bits()), [0x1, 0x2, 0x40, 0x100]);
}

fn check_tcp_functions() -> io::Result<()> {
    let listener = net::TcpListener::bind("127.0.0.1:0")?;
    let client = net::TcpStream::connect(listener.local_addr()?)?;
    let (server, _) = listener.accept()?;
    let before = counters();

    let batch = SendBatch::begin();
    assert_eq!(tcp::send(&client, b"ping", SendFlags::NOSIGNAL)?, 4);
    drop(batch);
    let mut text = [0; 4];
    assert_eq!(tcp::recv(&server, &mut text, RecvFlags::WAITALL)?, 4);
    assert_eq!(&text, b"ping");

    let pieces = [IoSlice::new(b"po"), IoSlice::new(b"ng")];
    assert_eq!(tcp::send_vectored(&server, &pieces, SendFlags::default())?, 4);
    let buffers = &mut [IoSliceMut::new(&mut text)];
    assert_eq!(tcp::recv_vectored(&client, buffers, RecvFlags::WAITALL)?, 4);
    assert_eq!(&text, b"pong");
    assert_eq!(counters().tcp_send, before.tcp_send + 2);
    assert_eq!(counters().tcp_recv, before.tcp_recv + 2);

    let nothing: ukl_shortcuts::Result<usize> = tcp::recv(&server, &mut text, RecvFlags::DONTWAIT);
    assert_eq!(nothing, Err(Errno::AGAIN));
    Ok(())
}

fn check_tcp_stream() -> io::Result<()> {
    let listener = net::TcpListener::bind("127.0.0.1:0")?;
    let mut client = tcp::TcpStream::connect(listener.local_addr()?)?;
    let (accepted, _) = listener.accept()?;
    let mut server = tcp::TcpStream::from(accepted);
    let before = counters();

    client.write_all(b"one")?;
    (&client.try_clone()?).write_all(b"other")?;
    client.flush()?;
    client.shutdown(net::Shutdown::Write)?;
    let mut first = [0; 3];
    server.read_exact(&mut first)?;
    assert_eq!(&first, b"one");
    assert_eq!(io::read_to_string(&server)?, "other");
    assert_eq!(counters().tcp_send, before.tcp_send + 2);

    let fd = server.as_raw_fd();
    assert_eq!(server.as_fd().as_raw_fd(), fd);
    assert_eq!(net::TcpStream::from(server).as_raw_fd(), fd);
    Ok(())
}

fn check_udp() -> io::Result<()> {
    let sender = UdpSocket::bind("127.0.0.1:0")?;
    let receiver = UdpSocket::bind("127.0.0.1:0")?;
    let before = counters();

    udp::send_to(&sender, b"one", SendFlags::empty(), receiver.local_addr()?)?;
    sender.connect(receiver.local_addr()?)?;
    udp::send(&sender, b"other", SendFlags::empty())?;
    for expected in ["one", "other"] {
        let mut text = [0; 8];
        let (length, from) = udp::recv_from(&receiver, &mut text, RecvFlags::empty())?;
        assert_eq!(&text[..length], expected.as_bytes());
        assert_eq!(from, Some(sender.local_addr()?));
    }
    assert_eq!(counters().udp_send, before.udp_send + 2);
    assert_eq!(counters().udp_recv, before.udp_recv + 2);
    Ok(())
}

async fn check_tokio() -> io::Result<()> {
    use ukl_shortcuts::tokio::{TcpListener, TcpStream};

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut client = TcpStream::connect(listener.local_addr()?).await?;
    let (mut server, peer) = listener.accept().await?;
    assert_eq!(peer, client.local_addr()?);
    assert_ne!(client.as_fd().as_raw_fd(), server.as_fd().as_raw_fd());
    let before = counters();

    client.write_u32(7).await?;
    assert_eq!(server.read_u32().await?, 7);
    assert!(counters().tcp_send > before.tcp_send);
    assert!(counters().tcp_recv > before.tcp_recv);

    let wrapped = TcpListener::from(tokio::net::TcpListener::bind("127.0.0.1:0").await?);
    let stream = TcpStream::from(tokio::net::TcpStream::connect(wrapped.local_addr()?).await?);
    assert_eq!(stream.peer_addr()?, wrapped.local_addr()?);
    Ok(())
}

/// How many of 100 system calls bypass Linux's entry work, give or take a few.
fn bypassed_calls() -> u64 {
    let before = counters().bypass;
    for _ in 0..100 {
        std::hint::black_box(parent_id());
    }
    counters().bypass - before
}

fn check_bypass() {
    let off = Bypass::off();
    assert!(bypassed_calls() < 10);
    let on = Bypass::on();
    assert!(bypassed_calls() > 90);
    drop(on);
    let some = Bypass::for_calls(50);
    assert!((40..60).contains(&bypassed_calls()));
    drop(some);
    drop(off);
    assert!(bypassed_calls() > 90);
}

fn check_sections() -> io::Result<()> {
    assert_eq!(RunToCompletion::MAX_BUDGET, Duration::from_secs(1));
    assert_eq!(RunToCompletion::begin(Duration::ZERO).unwrap_err(), Errno::INVAL);

    // Only the kernel can count a section that outlasts its budget.
    let before = counters().overruns;
    let _section = RunToCompletion::begin(Duration::from_millis(1))?;
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!(counters().overruns, before + 1);
    Ok(())
}

fn check_pinned_memory() -> io::Result<()> {
    let mut buffer = PinnedBuffer::new(64 << 10)?;
    buffer[..5].copy_from_slice(b"hello");
    assert_eq!(PinnedBuffer::new(0).unwrap_err(), Errno::INVAL);

    // It can be shared with another thread, and moved to one.
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(&buffer[..6], b"hello\0"));
    });
    assert_eq!(std::thread::spawn(move || buffer.len()).join().unwrap(), 64 << 10);
    Ok(())
}

fn check_kernel_calls() {
    let power: KernelFunction = kernel_function!(int_pow);
    // SAFETY: int_pow takes two integers, and only computes.
    assert_eq!(unsafe { power.call([2, 10]) }, Some(1024));
}
