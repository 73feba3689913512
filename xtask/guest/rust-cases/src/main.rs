//! The cases that are written in Rust. They follow the rules in ../cases/case.h.

mod pinned;
mod sockets;

use std::backtrace::Backtrace;
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::{env, mem, panic, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use ukl_shortcuts::{
    Bypass, Mode, PinnedBuffer, RecvFlags, RunToCompletion, SendBatch, SendFlags, counters,
    kernel_function, mode, tcp, udp,
};

const CASES: &[(&str, fn())] = &[
    ("a_panic_unwinds_with_a_named_backtrace", a_panic_unwinds_with_a_named_backtrace),
    ("bypass_guards_nest_and_survive_a_panic", bypass_guards_nest_and_survive_a_panic),
    ("sections_nest_and_survive_forget", sections_nest_and_survive_forget),
    ("streams_and_datagrams_take_the_shortcut", streams_and_datagrams_take_the_shortcut),
    ("tokio_moves_more_than_the_buffers_hold", tokio_moves_more_than_the_buffers_hold),
    ("kernel_functions_are_called_only_in_ring0", kernel_functions_are_called_only_in_ring0),
    ("the_mode_is_the_one_that_was_linked", the_mode_is_the_one_that_was_linked),
    ("a_child_has_its_own_copy_of_a_pinned_buffer", pinned::a_child_has_its_own_copy),
    ("a_pinned_buffer_is_freed_on_drop_and_on_exit", pinned::is_freed_on_drop_and_on_exit),
    ("guards_outlive_the_coming_of_a_seccomp_filter", guards_outlive_the_coming_of_a_filter),
    ("uninitialised_buffers_take_the_shortcut", sockets::uninitialised_buffers_take_the_shortcut),
    ("each_udp_receive_takes_the_shortcut", sockets::each_udp_receive_takes_the_shortcut),
    ("tokios_halves_take_the_shortcut", sockets::tokios_halves_take_the_shortcut),
];

fn main() {
    // With no argument, list the cases.
    let Some(wanted) = env::args().nth(1) else {
        for (name, _) in CASES {
            println!("{name} compared");
        }
        return;
    };
    let (_, case) = CASES.iter().find(|(name, _)| *name == wanted).expect("no such case");
    case();
}

fn the_mode_is_the_one_that_was_linked() {
    assert_eq!(mode().to_string(), env::var("UKL_TEST_MODE").unwrap());
}

#[inline(never)]
fn a_panic_unwinds_with_a_named_backtrace() {
    struct Announce;
    impl Drop for Announce {
        fn drop(&mut self) {
            println!("dropped");
        }
    }

    panic::set_hook(Box::new(|_| {
        let trace = Backtrace::force_capture().to_string();
        assert!(trace.contains(" rust_cases::a_panic_unwinds_with_a_named_backtrace"), "{trace}");
    }));
    let panicking = thread::spawn(|| {
        let _announce = Announce;
        panic!("on purpose")
    });
    println!("{:?}", panicking.join().unwrap_err().downcast_ref::<&str>());
}

/// Whether this thread's calls bypass. A guard's debug form shows the setting that it found.
fn bypassing() -> bool {
    !format!("{:?}", Bypass::off()).contains("previous: 0,")
}

fn bypass_guards_nest_and_survive_a_panic() {
    let possible = mode() >= Mode::Bypass;
    panic::set_hook(Box::new(|_| {}));
    let mut seen = vec![bypassing()];
    {
        let _off = Bypass::off();
        seen.push(bypassing());
        let unwound = panic::catch_unwind(|| {
            let _on = Bypass::on();
            panic::panic_any(bypassing())
        });
        seen.push(*unwound.unwrap_err().downcast().unwrap());
        seen.push(bypassing());
        mem::forget(Bypass::for_calls(1000));
        seen.push(bypassing());
    }
    seen.push(bypassing());
    drop(panic::take_hook());
    assert_eq!(seen, [possible, false, possible, false, possible, possible]);
}

/// Whether this thread is in a run-to-completion section, where a new guard gets no token.
fn in_section() -> bool {
    let guard = RunToCompletion::begin(RunToCompletion::MAX_BUDGET).unwrap();
    mode() != Mode::Linux && format!("{guard:?}").contains("token: 0,")
}

fn sections_nest_and_survive_forget() {
    let budget = RunToCompletion::MAX_BUDGET;
    if mode() != Mode::Linux {
        // On a slow host, the budget can run out before the inner guard is dropped. So try until
        // the section is seen to outlast that guard.
        loop {
            let _outer = RunToCompletion::begin(budget).unwrap();
            let inner = RunToCompletion::begin(budget).unwrap();
            drop(inner);
            if in_section() {
                break;
            }
        }
    }
    assert!(!in_section());

    let unwound = panic::catch_unwind(|| {
        let _section = RunToCompletion::begin(budget);
        panic::resume_unwind(Box::new(()))
    });
    assert!(unwound.is_err() && !in_section());

    mem::forget(RunToCompletion::begin(budget / 100));
    while in_section() {}
    assert_eq!(RunToCompletion::begin(budget * 2).unwrap_err(), ukl_shortcuts::Errno::INVAL);
}

fn streams_and_datagrams_take_the_shortcut() {
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let before = counters();
        let listener = TcpListener::bind(address).unwrap();
        let mut client = tcp::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (accepted, _) = listener.accept().unwrap();
        let mut server = tcp::TcpStream::from(accepted);
        let mut pinned = PinnedBuffer::new(8).unwrap();
        let (head, tail) = pinned.split_at_mut(3);

        let written = client.write_vectored(&[IoSlice::new(b"one"), IoSlice::new(b"other")]);
        assert_eq!(written.unwrap(), 8);
        let read = server.read_vectored(&mut [IoSliceMut::new(head), IoSliceMut::new(tail)]);
        assert_eq!(read.unwrap(), 8);

        let sender = UdpSocket::bind(address).unwrap();
        let receiver = UdpSocket::bind(address).unwrap();
        udp::send_to(&sender, &pinned, SendFlags::empty(), receiver.local_addr().unwrap()).unwrap();
        let mut datagram = [0; 9];
        let received = udp::recv_from(&receiver, &mut datagram, RecvFlags::empty());
        assert_eq!(received, Ok((8, sender.local_addr().ok())));
        println!("{}", datagram.escape_ascii());

        let after = counters();
        let direct = after.tcp_send > before.tcp_send && after.udp_send > before.udp_send;
        assert_eq!(direct, mode() == Mode::Shortcut);
    }
}

fn tokio_moves_more_than_the_buffers_hold() {
    use ukl_shortcuts::tokio::{TcpListener, TcpStream};

    let data: Vec<u8> = (0..6_000_000u32).map(|index| (index % 251) as u8).collect();
    let before = counters().tcp_recv;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let received = runtime.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut client = TcpStream::connect(listener.local_addr()?).await?;
        let (mut server, _) = listener.accept().await?;
        let sent = data.clone();
        tokio::spawn(async move {
            let written = client.write_all(&sent).await;
            client.shutdown().await?;
            written
        });
        let mut received = Vec::new();
        server.read_to_end(&mut received).await?;
        std::io::Result::Ok(received)
    });
    assert!(received.unwrap() == data);
    assert_eq!(counters().tcp_recv > before, mode() == Mode::Shortcut);
}

fn kernel_functions_are_called_only_in_ring0() {
    // SAFETY: int_pow takes two integers, and only computes.
    let power = unsafe { kernel_function!(int_pow).call([2, 10]) };
    let expected = if mode() == Mode::Linux { None } else { Some(1024) };
    assert_eq!(power, expected);
}

/// Installs a seccomp filter that kills the process for any call that Linux does not have.
fn allow_only_linuxs_calls() {
    let instruction =
        |code: u32, jf, k| libc::sock_filter { code: code.try_into().unwrap(), jt: 0, jf, k };
    let mut code = [
        // The call's number is the first word of the data.
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, 600),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: 4, filter: code.as_mut_ptr() };
    let filter_mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only reads the program, during the call.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, filter_mode, &raw const program) };
    assert_eq!(result, 0);
}

fn guards_outlive_the_coming_of_a_filter() {
    let guards = (
        Bypass::for_calls(100),
        SendBatch::begin(),
        RunToCompletion::begin(RunToCompletion::MAX_BUDGET).unwrap(),
        PinnedBuffer::new(1).unwrap(),
    );
    allow_only_linuxs_calls();
    drop(guards);

    assert_eq!(mode(), Mode::Linux);
    assert_eq!(PinnedBuffer::new(1).unwrap()[..], [0]);
    // SAFETY: int_pow takes two integers, and only computes.
    assert_eq!(unsafe { kernel_function!(int_pow).call([2, 10]) }, None);
}
