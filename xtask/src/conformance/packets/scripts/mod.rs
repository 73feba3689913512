//! The scripts. Each provokes one behaviour, checks that it happened, and leaves the rest to the
//! comparison with Linux.

mod device;
mod endings;
mod event_loops;
mod exchanges;
mod files;
mod headers;
mod ipv6;
mod lifetimes;
mod limits;
mod loss;
mod memory;
mod offloads;
mod ordinary;
mod timestamps;
mod vectors;

use anyhow::Result;
use ukl_vm::Card;

use super::network::Family;
use super::scene::Scene;
use super::variant::Variant;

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

/// All the others that `variant` can play.
pub fn for_variant(variant: Variant) -> Vec<Script> {
    let mut scripts = for_any_card();
    scripts.extend(if variant.family() == Family::Ipv6 { for_ipv6() } else { for_ipv4() });
    if variant.card() == Card::Virtio {
        scripts.extend(for_virtio());
    }
    // A loop leaves the ring to its interrupt while another CPU is idle.
    if variant.card() == Card::Virtio && variant.cpus() == 1 {
        scripts.extend(scripts! { event_loops: [a_busy_loop_polls_for_its_requests] });
    }
    if variant.has_offloads() {
        scripts.extend(for_offloads());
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
            keepalive,
            the_peers_keepalive,
        ],
        exchanges: [
            ping_pong,
            ping_pong_without_timestamps,
            ping_pong_without_options,
            records_are_read_in_two_parts,
            requests_around_the_copy_break,
            unread_requests_around_the_copy_break,
            requests_of_many_segments,
            replies_of_many_segments,
            replies_of_many_segments_with_no_delay,
            replies_with_data_in_flight,
            replies_with_data_in_flight_and_no_delay,
            small_replies_fill_the_congestion_window,
        ],
        vectors: [
            writev_of_small_buffers,
            sendmsg_of_small_buffers,
            sendmsg_with_flags,
            vectors_with_no_bytes,
            vectors_of_many_segments,
            readv_into_small_buffers,
            recvmsg_into_small_buffers,
            vectors_shorter_and_longer_than_a_request,
            sendmmsg_of_several_messages,
            recvmmsg_of_several_messages,
            a_page_fault_in_a_vector,
            a_bad_pointer_in_a_write,
            a_bad_pointer_in_a_read,
        ],
        files: [
            sendfile_inside_a_page,
            sendfile_across_a_page_boundary,
            sendfile_past_the_end,
            sendfile_of_a_large_file,
            sendfile_into_a_full_send_buffer,
            sendfile_after_shutdown,
            headers_and_a_file_under_a_cork,
            headers_and_a_file_with_no_cork,
            a_lost_segment_of_a_file,
        ],
        lifetimes: [
            the_peer_closes_a_short_connection,
            the_application_closes_a_short_connection,
            both_close_at_once,
            a_syn_in_time_wait,
            a_syn_for_a_closed_port,
            a_lost_syn_ack,
            a_request_before_accept,
            a_reset_ends_a_handshake,
        ],
        event_loops: [
            a_loop_answers_8_in_turn,
            a_loop_answers_100_in_turn,
            a_loop_answers_only_some,
            a_request_wakes_a_loop_that_was_busy,
            requests_reach_a_loop_that_never_sleeps,
            a_request_reaches_two_epoll_instances,
            a_request_reaches_epoll_and_raises_sigio,
        ],
        headers: [
            ip_header_options,
            requests_with_a_traffic_class,
            a_request_from_too_far,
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
            a_wrong_ip_version,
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
            the_limits_of_the_guests_window_change,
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
        event_loops: [
            a_loop_reads_8_and_then_replies,
            a_loop_reads_100_and_then_replies,
            a_loops_batch_is_sent_when_its_turn_ends,
        ],
        limits: [
            a_small_mtu,
            a_large_mtu,
            the_mtu_falls_under_a_connection,
            an_ack_comes_between_a_lower_mtu_and_a_reply,
        ],
        device: [
            only_a_reply_of_one_segment_goes_in_one_step,
            a_reply_of_ever_more_pieces,
            a_reply_is_acknowledged_before_it_has_left,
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

fn for_ipv4() -> Vec<Script> {
    scripts! { loss: [a_bad_ip_checksum] }
}

fn for_ipv6() -> Vec<Script> {
    scripts! {
        ipv6: [
            requests_with_extension_headers,
            replies_with_extension_headers,
            the_application_asks_for_packet_info,
            the_application_asks_for_extension_headers,
            requests_with_a_flow_label,
            a_timeout_changes_the_flow_label,
            a_link_local_peer,
        ],
    }
}

fn for_offloads() -> Vec<Script> {
    scripts! {
        offloads: [
            the_card_completes_checksums,
            the_card_splits_replies,
            a_part_of_a_split_reply_is_lost,
            requests_with_each_kind_of_checksum,
            the_card_vouches_for_a_bad_checksum,
            merged_requests,
            merged_requests_among_others,
        ],
    }
}
