//! Three threads pass messages of 8 to 24 bytes round a ring of TCP connections. It prints the
//! nanoseconds of each round, a line each.
//!
//! With the argument `sections` each party works in run-to-completion sections, in which it keeps
//! its CPU. With `busy`, a fourth thread competes for the CPU.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::time::{Duration, Instant};
use std::{env, hint, thread};

use ukl_shortcuts::RunToCompletion;
use ukl_shortcuts::tcp::TcpStream;

const ROUNDS: u64 = 2_000;
const ROUNDS_IN_A_SECTION: u64 = 20;
const BUDGET: Duration = Duration::from_millis(100);

fn main() -> io::Result<()> {
    let has_argument = |word| env::args().any(|arg| arg == word);
    if has_argument("busy") {
        thread::spawn(|| {
            loop {
                hint::black_box(());
            }
        });
    }
    let sections = has_argument("sections");
    let (a_out, b_in) = link()?;
    let (b_out, c_in) = link()?;
    let (c_out, a_in) = link()?;
    for (number, from, to) in [(1, b_in, b_out), (2, c_in, c_out)] {
        thread::spawn(move || party(number, from, to, sections));
    }
    let times = party(0, a_in, a_out, sections)?;
    let report: String = times.iter().map(|time| format!("{}\n", time.as_nanos())).collect();
    print!("{report}");
    Ok(())
}

/// The sending and the receiving end of a new connection.
fn link() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let sender = std::net::TcpStream::connect(listener.local_addr()?)?;
    sender.set_nodelay(true)?;
    let (receiver, _) = listener.accept()?;
    Ok((sender.into(), receiver.into()))
}

/// Each party checks what it gets, and adds one to every byte. Party 0 begins each round.
fn party(
    number: u8,
    mut from: TcpStream,
    mut to: TcpStream,
    sections: bool,
) -> io::Result<Vec<Duration>> {
    let mut times = Vec::with_capacity(ROUNDS as usize);
    let mut section = None;
    for round in 0..ROUNDS {
        if sections && round % ROUNDS_IN_A_SECTION == 0 {
            // The old section ends first, or the new one would nest in it and share its budget.
            drop(section.take());
            section = Some(RunToCompletion::begin(BUDGET)?);
        }
        let length = 8 * (1 + round as usize % 3);
        let began = Instant::now();
        let message = |hops: u8| [(round as u8).wrapping_add(hops); 24];
        if number == 0 {
            to.write_all(&message(1)[..length])?;
        }
        let mut got = [0; 24];
        from.read_exact(&mut got[..length])?;
        assert_eq!(got[..length], message(if number == 0 { 3 } else { number })[..length]);
        if number != 0 {
            to.write_all(&message(number + 1)[..length])?;
        }
        times.push(began.elapsed());
    }
    Ok(times)
}
