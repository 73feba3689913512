//! The samples in the records that init copies from perf's rings.

use std::borrow::Cow;

use byteorder::LittleEndian;
use linux_perf_event_reader::constants::{
    PERF_CONTEXT_MAX, PERF_REG_X86_BP, PERF_REG_X86_IP, PERF_REG_X86_SP,
};
use linux_perf_event_reader::{
    BranchSampleFormat, Endianness, PerfEventHeader, RawData, ReadFormat, RecordIdParseInfo,
    RecordParseInfo, RecordType, SampleFormat, SampleRecord,
};
use ukl_elf::backtrace::Thread;

const INIT_PID: i32 = 1;

/// The sampled registers in DWARF's numbering, which [`Thread`] uses.
const DWARF_RBP: usize = 6;
const DWARF_RSP: usize = 7;
const DWARF_RIP: usize = 16;

/// What init asks perf to put in each sample.
const FORMAT: RecordParseInfo = RecordParseInfo {
    endian: Endianness::LittleEndian,
    sample_format: SampleFormat::TID
        .union(SampleFormat::CALLCHAIN)
        .union(SampleFormat::REGS_USER)
        .union(SampleFormat::STACK_USER),
    sample_regs_user: (1 << PERF_REG_X86_BP) | (1 << PERF_REG_X86_SP) | (1 << PERF_REG_X86_IP),
    user_regs_count: 3,
    branch_sample_format: BranchSampleFormat::empty(),
    read_format: ReadFormat::empty(),
    sample_regs_intr: 0,
    intr_regs_count: 0,
    common_data_offset_from_end: None,
    nonsample_record_time_offset_from_end: None,
    sample_record_time_offset_from_start: None,
    id_parse_info: RecordIdParseInfo {
        nonsample_record_id_offset_from_end: None,
        sample_record_id_offset_from_start: None,
    },
};

/// Where one CPU was at one instant.
pub struct Sample<'a> {
    /// The process.
    pub pid: u32,
    /// An address in each of the kernel's frames, the innermost first.
    pub kernel: Vec<u64>,
    /// The process's state, unless this is a kernel thread.
    pub user: Option<UserState<'a>>,
}

/// Enough of a thread to unwind it.
pub struct UserState<'a> {
    registers: [u64; 17],
    stack: Cow<'a, [u8]>,
}

impl UserState<'_> {
    pub fn thread(&self) -> Thread<'_> {
        let stack_address = self.registers[DWARF_RSP];
        Thread { registers: self.registers, stack_address, stack: &self.stack }
    }
}

/// The samples among `records`, less init's own: its work is mostly that of sending them.
pub fn parse(mut records: &[u8]) -> Vec<Sample<'_>> {
    let mut samples = Vec::new();
    while let Ok(header) = PerfEventHeader::parse::<_, LittleEndian>(&mut records) {
        let body_size = usize::from(header.size).saturating_sub(PerfEventHeader::STRUCT_SIZE);
        let Some(body) = records.split_off(..body_size) else { break };
        if RecordType(header.type_) == RecordType::SAMPLE
            && let Ok(record) =
                SampleRecord::parse::<LittleEndian>(RawData::Single(body), header.misc, &FORMAT)
            && record.pid != Some(INIT_PID)
        {
            let pid = record.pid.unwrap_or_default() as u32;
            samples.push(Sample { pid, kernel: kernel_frames(&record), user: user_state(&record) });
        }
    }
    samples
}

fn kernel_frames(record: &SampleRecord) -> Vec<u64> {
    let Some(chain) = &record.callchain else { return Vec::new() };
    let entries = (0..chain.len()).filter_map(|index| chain.get(index));
    // The highest values are not addresses, but say whose frames follow.
    let mut frames: Vec<_> = entries.filter(|&entry| entry < PERF_CONTEXT_MAX).collect();
    // All but the first are return addresses, which lie just past the call.
    for return_address in frames.iter_mut().skip(1) {
        *return_address = return_address.wrapping_sub(1);
    }
    frames
}

fn user_state<'a>(record: &SampleRecord<'a>) -> Option<UserState<'a>> {
    let sampled = record.user_regs.as_ref()?;
    let mut registers = [0; 17];
    registers[DWARF_RBP] = sampled.get(PERF_REG_X86_BP)?;
    registers[DWARF_RSP] = sampled.get(PERF_REG_X86_SP)?;
    registers[DWARF_RIP] = sampled.get(PERF_REG_X86_IP)?;

    let (mut room, filled) = record.user_stack?;
    let stack = room.split_off_prefix(filled as usize).ok()?.as_slice();
    Some(UserState { registers, stack })
}

#[cfg(test)]
mod tests {
    use linux_perf_event_reader::constants::PERF_CONTEXT_KERNEL;

    use super::*;

    fn record(kind: RecordType, words: &[u64]) -> Vec<u8> {
        let size = 8 * (words.len() as u64 + 1);
        let header = u64::from(kind.0) | (size << 48);
        [header].iter().chain(words).flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn samples_are_found_among_other_records() {
        let rbp = 0x7100;
        let rsp = 0x7000;
        let rip = 0x40_1000;
        let chain = [3, PERF_CONTEXT_KERNEL, 0x8100, 0x8200];
        // The registers follow their ABI. The stack has room for 16 bytes, and holds 8.
        let application = [&[42], &chain[..], &[2, rbp, rsp, rip], &[16, 0xaa, 0xbb, 8]].concat();
        let kernel_thread = [7, 1, 0x8300, 0, 0];
        let init = [1, 1, 0x8400, 0, 0];
        let records = [
            record(RecordType::SAMPLE, &application),
            record(RecordType::LOST, &[0, 5]),
            record(RecordType::SAMPLE, &init),
            record(RecordType::SAMPLE, &kernel_thread),
        ]
        .concat();

        let samples = parse(&records);
        assert_eq!(samples.len(), 2);
        assert_eq!(samples[0].kernel, [0x8100, 0x81ff]);
        let thread = samples[0].user.as_ref().unwrap().thread();
        assert_eq!(
            [thread.registers[6], thread.stack_address, thread.registers[16]],
            [rbp, rsp, rip]
        );
        assert_eq!(thread.stack, 0xaa_u64.to_le_bytes());
        assert_eq!(samples[1].kernel, [0x8300]);
        assert!(samples[1].user.is_none());

        assert_eq!(parse(&records[..records.len() - 1]).len(), 1);
    }
}
