//! Criterion benchmarks that run in the guest. Arguments are criterion's own.
//!
//! At the end, each file of criterion's output is printed as `\x1ePATH\nCONTENT`, which is how
//! it reaches the host.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use criterion::Criterion;
use ukl_shortcuts::{RecvFlags, SendFlags, tcp, udp};

const OUTPUT: &str = "/tmp/criterion";
const SIZES: [usize; 4] = [1, 64, 1024, 8192];

fn main() -> io::Result<()> {
    // Guest time under icount is instructions, which repeat exactly and pass slowly.
    let mut criterion = Criterion::default()
        .output_directory(Path::new(OUTPUT))
        .warm_up_time(Duration::from_millis(3))
        .measurement_time(Duration::from_millis(15))
        .sample_size(10)
        .nresamples(1001)
        .configure_from_args();
    files(&mut criterion)?;
    sockets(&mut criterion)?;
    print_output_files()
}

fn print_output_files() -> io::Result<()> {
    for entry in walkdir::WalkDir::new(OUTPUT).into_iter().flatten() {
        if !entry.file_type().is_file() {
            continue;
        }
        let name = entry.path().strip_prefix(OUTPUT).map_err(io::Error::other)?;
        print!("\x1e{}\n{}", name.display(), fs::read_to_string(entry.path())?);
    }
    Ok(())
}

/// Through glibc, with nothing of ukl's.
fn files(criterion: &mut Criterion) -> io::Result<()> {
    // SAFETY: getppid takes no arguments.
    criterion.bench_function("getppid", |bench| bench.iter(|| unsafe { libc::getppid() }));

    let zero_file = File::open("/dev/zero")?;
    let null_file = File::create("/dev/null")?;
    let zero = zero_file.as_raw_fd();
    let null = null_file.as_raw_fd();
    for size in SIZES {
        let mut buffer = vec![0u8; size];
        let start = buffer.as_mut_ptr().cast();
        // SAFETY: the buffer has `size` bytes, and outlives this closure.
        let read = || unsafe { libc::read(zero, start, size) };
        // SAFETY: the buffer has `size` bytes, and outlives this closure.
        let write = || unsafe { libc::write(null, start, size) };
        assert_eq!((read(), write()), (size as isize, size as isize));
        criterion.bench_function(&format!("read {size}"), |bench| bench.iter(read));
        criterion.bench_function(&format!("write {size}"), |bench| bench.iter(write));
    }
    Ok(())
}

/// On loopback, so a send includes the whole way into the peer's queue.
fn sockets(criterion: &mut Criterion) -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let sender = TcpStream::connect(listener.local_addr()?)?;
    let (receiver, _) = listener.accept()?;
    sender.set_nodelay(true)?;

    type Transfer<'a> = &'a dyn Fn(&mut [u8]) -> usize;
    // std's write and read are glibc's send and recv, which are sendto and recvfrom.
    let sendto: Transfer = &|buffer| (&sender).write(buffer).unwrap();
    let recvfrom: Transfer = &|buffer| (&receiver).read(buffer).unwrap();
    let tcp_send: Transfer = &|buffer| tcp::send(&sender, buffer, SendFlags::NOSIGNAL).unwrap();
    let tcp_recv: Transfer = &|buffer| tcp::recv(&receiver, buffer, RecvFlags::empty()).unwrap();

    let from = UdpSocket::bind("127.0.0.1:0")?;
    let to = UdpSocket::bind("127.0.0.1:0")?;
    from.connect(to.local_addr()?)?;
    let udp_sendto: Transfer = &|buffer| from.send(buffer).unwrap();
    let udp_recvfrom: Transfer = &|buffer| to.recv_from(buffer).unwrap().0;
    let udp_send: Transfer = &|buffer| udp::send(&from, buffer, SendFlags::NOSIGNAL).unwrap();
    let udp_recv: Transfer = &|buffer| udp::recv_from(&to, buffer, RecvFlags::empty()).unwrap().0;

    for (names, pair) in [
        (["sendto", "recvfrom"], [sendto, recvfrom]),
        (["tcp_send", "tcp_recv"], [tcp_send, tcp_recv]),
        (["udp sendto", "udp recvfrom"], [udp_sendto, udp_recvfrom]),
        (["udp_send", "udp_recv"], [udp_send, udp_recv]),
    ] {
        // Every exchange sends and then receives. `timed` is the half of `pair` that is reported.
        for (size, timed) in SIZES.into_iter().flat_map(|size| [(size, 0), (size, 1)]) {
            let mut buffer = vec![1; size];
            let mut exchange = |count: usize| {
                let times = pair
                    .map(|transfer| timed_run(count, |_| assert_eq!(transfer(&mut buffer), size)));
                times[timed]
            };
            criterion.bench_function(&format!("{} {size}", names[timed]), |bench| {
                // Four of the largest fit in any socket's buffer.
                bench.iter_custom(|count| batches(count, 4).map(&mut exchange).sum());
            });
        }
    }
    Ok(())
}

/// `count`, in pieces of at most `most`.
fn batches(count: u64, most: usize) -> impl Iterator<Item = usize> {
    (0..count as usize).step_by(most).map(move |done| most.min(count as usize - done))
}

/// How long `count` runs of `operation` take. Each is given its index.
fn timed_run(count: usize, operation: impl FnMut(usize)) -> Duration {
    let start = Instant::now();
    (0..count).for_each(operation);
    start.elapsed()
}
