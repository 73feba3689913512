//! A busy server, which has a request on many connections in each turn of its event loop.

use anyhow::{Result, ensure};
use libc::{EPOLLET, EPOLLIN, EPOLLOUT, c_int};

use crate::conformance::packets::connection::{Connection, Offer};
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::words::Order;

const FEW: usize = 8;
/// More than the driver takes in one poll, and than a batch holds.
const MANY: usize = 100;

const REQUEST: u32 = 36;

/// What epoll can watch for.
const MASKS: [c_int; 4] =
    [EPOLLIN, EPOLLIN | EPOLLET, EPOLLIN | EPOLLOUT, EPOLLIN | EPOLLOUT | EPOLLET];

fn open_many(scene: &mut Scene, count: usize) -> Result<()> {
    scene.open(Offer::USUAL)?;
    scene.connect_many(count - 1)?;
    scene.set_option_of_each(libc::IPPROTO_TCP, libc::TCP_NODELAY, 1)?;
    scene.prepare_replies(|index| 40 + index as u32)
}

fn has_every_reply_come(scene: &Scene) -> bool {
    scene.connections.iter().all(|peer| peer.received == peer.written)
}

/// A request from each, and a turn whose replies must come with no time passing.
fn take_a_turn(scene: &mut Scene, order: Order) -> Result<()> {
    scene.request_from_each(REQUEST)?;
    scene.serve(order)?;
    ensure!(has_every_reply_come(scene), "a reply has not come");
    scene.wait(4)
}

/// Takes two turns with each mask.
fn take_turns(scene: &mut Scene, order: Order) -> Result<()> {
    for mask in MASKS {
        scene.watch_each_for(mask)?;
        take_a_turn(scene, order)?;
        take_a_turn(scene, order)?;
        scene.inspect_each()?;
    }
    Ok(())
}

/// A turn in which every third reply is lost.
fn lose_replies(scene: &mut Scene, order: Order) -> Result<()> {
    let all = 0..scene.connections.len();
    for peer in scene.connections.iter_mut().step_by(3) {
        peer.losses.push_back(true);
    }
    scene.request_from_each(REQUEST)?;
    scene.serve(order)?;
    ensure!(!has_every_reply_come(scene), "no reply was lost");
    scene.send_from_each(all.clone(), Connection::ack_all)?;
    scene.wait(300)?;
    ensure!(has_every_reply_come(scene), "a lost reply has not come again");
    scene.send_from_each(all, Connection::ack_all)?;
    take_a_turn(scene, order)?;
    scene.inspect_each()
}

fn read_first(scene: &mut Scene, count: usize) -> Result<()> {
    open_many(scene, count)?;
    scene.counted("batched", |scene| take_turns(scene, Order::ReadsFirst))?;
    lose_replies(scene, Order::ReadsFirst)
}

pub fn a_loop_reads_8_and_then_replies(scene: &mut Scene) -> Result<()> {
    read_first(scene, FEW)
}

pub fn a_loop_reads_100_and_then_replies(scene: &mut Scene) -> Result<()> {
    read_first(scene, MANY)
}

fn answer_in_turn(scene: &mut Scene, count: usize) -> Result<()> {
    open_many(scene, count)?;
    take_turns(scene, Order::EachInTurn)?;
    lose_replies(scene, Order::EachInTurn)
}

pub fn a_loop_answers_8_in_turn(scene: &mut Scene) -> Result<()> {
    answer_in_turn(scene, FEW)
}

pub fn a_loop_answers_100_in_turn(scene: &mut Scene) -> Result<()> {
    answer_in_turn(scene, MANY)
}

pub fn a_loop_answers_only_some(scene: &mut Scene) -> Result<()> {
    open_many(scene, FEW)?;
    let choices: [fn(usize) -> bool; 4] =
        [|index| index % 2 == 0, |index| index == 0, |index| index == FEW - 1, |_| false];
    for order in [Order::ReadsFirst, Order::EachInTurn] {
        for gets_reply in choices {
            scene.prepare_replies(|index| if gets_reply(index) { 40 } else { 0 })?;
            take_a_turn(scene, order)?;
        }
    }
    scene.wait(100)?;
    scene.expect_count("TcpExt:DelayedACKs")?;
    scene.inspect_each()
}

/// No reply may wait past `epoll_wait` for one that never comes.
pub fn a_loops_batch_is_sent_when_its_turn_ends(scene: &mut Scene) -> Result<()> {
    open_many(scene, FEW)?;
    scene.counted("batched", |scene| {
        for order in [Order::ReadsFirst, Order::EachInTurn] {
            for count in [FEW, FEW, FEW - 1, FEW, 1] {
                scene.prepare_replies(|index| if index < count { 40 } else { 0 })?;
                scene.request_from_each(REQUEST)?;
                scene.serve_unaided(order, count)?;
                ensure!(has_every_reply_come(scene), "a reply has not come");
            }
        }
        Ok(())
    })
}

/// Busy turns, and then one after which `count` requests come while epoll watches for `mask`.
fn request_during_epoll_wait(scene: &mut Scene, mask: c_int, count: usize) -> Result<()> {
    open_many(scene, FEW)?;
    scene.watch_each_for(mask)?;
    for order in [Order::ReadsFirst, Order::EachInTurn] {
        take_a_turn(scene, order)?;
        take_a_turn(scene, order)?;
        scene.request_from_each(REQUEST)?;
        scene.serve_twice(order, count, REQUEST)?;
        ensure!(has_every_reply_come(scene), "a reply has not come");
    }
    scene.inspect_each()
}

pub fn a_request_wakes_a_loop_that_was_busy(scene: &mut Scene) -> Result<()> {
    request_during_epoll_wait(scene, EPOLLIN, 1)
}

/// The sockets are always writable, so `epoll_wait` always has events.
pub fn requests_reach_a_loop_that_never_sleeps(scene: &mut Scene) -> Result<()> {
    request_during_epoll_wait(scene, EPOLLIN | EPOLLOUT, FEW)
}

/// A round's requests may come just as the loop gives way, so there are many rounds.
pub fn a_busy_loop_polls_for_its_requests(scene: &mut Scene) -> Result<()> {
    open_many(scene, FEW)?;
    scene.watch_each_for(EPOLLIN | EPOLLOUT)?;
    scene.counted("polled", |scene| {
        for order in [Order::ReadsFirst, Order::EachInTurn].repeat(8) {
            scene.request_from_each(REQUEST)?;
            scene.serve_twice_busily(order, FEW - 1, REQUEST)?;
            ensure!(has_every_reply_come(scene), "a reply has not come");
        }
        Ok(())
    })?;
    scene.inspect_each()
}

/// Adds a watcher by the command `add`. After a predicted request, epoll must know of that, and the
/// command `ask` must give the answer `expected`.
fn tell_a_second_watcher(scene: &mut Scene, add: &str, ask: &str, expected: c_int) -> Result<()> {
    scene.open(Offer::USUAL)?;
    let fd = scene.fd()?;
    scene.call(&format!("{add} {fd}"))?;
    scene.request(20)?;
    scene.read_exactly(20)?;
    scene.reply(30)?;
    scene.call(ask)?;

    scene.counted("predicted", |scene| scene.request(20))?;
    let answer = scene.call(ask)?;
    ensure!(answer == expected.to_string(), "`{ask}` has answered {answer}");
    let readiness = scene.call(&format!("poll {fd}"))?;
    ensure!(readiness.starts_with("epoll=1"), "the first watcher says {readiness}");
    scene.read_exactly(20)
}

pub fn a_request_reaches_two_epoll_instances(scene: &mut Scene) -> Result<()> {
    tell_a_second_watcher(scene, "watch_twice", "take_second_events", 1)
}

pub fn a_request_reaches_epoll_and_raises_sigio(scene: &mut Scene) -> Result<()> {
    tell_a_second_watcher(scene, "ask_for_sigio", "take_sigio", libc::SIGIO)
}
