//! The scripts. Each provokes one behaviour, checks that it happened, and leaves the rest to the
//! comparison with Linux.

mod device;
mod endings;
mod limits;
mod loss;
mod memory;
mod ordinary;
mod timestamps;

use anyhow::Result;
use ukl_vm::Card;

use super::scene::Scene;

pub type Play = Box<dyn Fn(&mut Scene) -> Result<()> + Sync>;

pub struct Script {
    pub name: String,
    pub play: Play,
}

/// Each function, under its own name.
macro_rules! scripts {
    ($($module:ident: [$($name:ident),* $(,)?]),* $(,)?) => {
        vec![$($(Script { name: stringify!($name).to_owned(), play: Box::new($module::$name) }),*),*]
    };
}

/// The script that measures memory.
pub fn memory() -> Script {
    Script { name: "memory".to_owned(), play: Box::new(memory::cost_of_peers) }
}

/// All the others that `card` can play.
pub fn for_card(card: Card) -> Vec<Script> {
    let mut scripts = for_any_card();
    if card == Card::Virtio {
        scripts.extend(for_virtio());
    }
    scripts
}

fn for_any_card() -> Vec<Script> {
    scripts! {
        ordinary: [
            requests_and_replies,
            exchanges_around_one_segment,
            the_application_connects,
            a_delayed_ack,
            nagle_holds_a_second_reply,
            corked_replies,
            pipelined_requests,
            a_request_behind_bulk_data,
            a_request_behind_an_ack,
            partial_and_peeking_reads,
            a_low_water_mark,
            bulk_data_between_replies,
            ip_header_options,
            keepalive,
            the_peers_keepalive,
        ],
        loss: [
            a_lost_reply,
            a_reply_lost_three_times,
            a_lost_ack_and_its_dsack,
            a_reply_acknowledged_in_part,
            a_lost_tail,
            sack_recovers_a_reply,
            duplicate_acks_recover_a_reply,
            a_reply_is_overtaken,
            lost_replies_are_resent_as_one,
            requests_out_of_order,
            a_repeated_request,
            overlapping_requests,
            requests_with_impossible_numbers,
            a_bad_ip_checksum,
            a_bad_tcp_checksum,
            a_truncated_frame,
            a_frame_for_another_host,
            a_padded_frame,
        ],
        limits: [
            a_zero_window,
            replies_at_the_windows_edge,
            the_window_shrinks_under_a_reply,
            the_guests_window_closes,
            the_guests_window_grows,
            a_full_send_buffer,
            no_timestamps,
            no_options_at_all,
            the_peers_sequence_wraps,
            the_guests_sequence_wraps,
            a_small_mss,
            the_path_mtu_falls,
            another_connection_learns_the_path_mtu,
        ],
        endings: [
            a_request_with_fin,
            fin_behind_an_unread_request,
            fin_overtakes_a_request,
            close_behind_a_lost_reply,
            close_with_a_request_unread,
            a_request_after_shutdown,
            a_reply_after_reading_is_shut_down,
            reset_behind_a_request,
            reset_with_a_reply_in_flight,
            a_forged_reset_and_syn,
            an_urgent_request,
            an_urgent_request_in_line,
            an_urgent_reply,
        ],
        timestamps: [
            so_timestamp,
            so_timestampns,
            so_timestamping,
            stamps_asked_for_after_the_request,
        ],
        device: [
            the_route_changes,
            the_neighbour_changes,
        ],
    }
}

/// Only virtio-net batches, and the emulated e1000 never leaves a frame in its ring. That driver
/// also needs time to pass while it changes its MTU or its link.
fn for_virtio() -> Vec<Script> {
    scripts! {
        limits: [
            a_small_mtu,
            a_large_mtu,
            the_mtu_falls_under_a_connection,
            an_ack_comes_between_a_lower_mtu_and_a_reply,
        ],
        device: [
            a_reply_is_not_resent_from_the_ring,
            a_reply_in_the_ring_corks_the_next,
            a_socket_dies_with_its_reply_in_the_ring,
            the_ring_fills,
            the_link_goes_down,
            a_batch_is_sent_when_it_ends,
            a_batch_is_sent_when_it_is_full,
            a_batch_is_sent_at_the_next_tick,
            a_batch_is_sent_when_its_thread_sleeps,
        ],
    }
}
