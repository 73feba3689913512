//! The shapes that a server's requests can have.

use std::fmt;

use clap::ValueEnum;

/// Each differs from `Get` in one way.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Shape {
    /// A small read, on lasting IPv4 connections, with one guest CPU
    Get,
    /// A small write
    Set,
    /// One connection
    One,
    /// A value of 4 KiB
    #[value(name = "4k")]
    Page,
    /// A value of 64 KiB
    #[value(name = "64k")]
    Large,
    /// Sixteen requests at once
    Pipeline,
    /// A connection for each request
    Connect,
    /// IPv6
    Ipv6,
    /// Through --publish, and not the tap device
    Published,
    /// Through passt, which is the rival of --publish
    Passt,
    /// Two guest CPUs
    TwoCpus,
}

impl Shape {
    /// What a row's name says of it.
    pub fn description(self) -> &'static str {
        match self {
            Self::Get | Self::One => "get",
            Self::Set => "set",
            Self::Page => "get of 4 KiB",
            Self::Large => "get of 64 KiB",
            Self::Pipeline => "one of a pipeline of 16, with p99 for all",
            Self::Connect => "a connection for each request",
            Self::Ipv6 => "get over IPv6",
            Self::Published => "get through --publish",
            Self::Passt => "get through passt",
            Self::TwoCpus => "get on two CPUs",
        }
    }

    pub fn value_bytes(self) -> usize {
        match self {
            Self::Page => 4 << 10,
            Self::Large => 64 << 10,
            _ => 32,
        }
    }

    pub fn requests_at_once(self) -> usize {
        if self == Self::Pipeline { 16 } else { 1 }
    }

    pub fn cpus(self) -> u8 {
        if self == Self::TwoCpus { 2 } else { 1 }
    }

    /// Whether the two can be measured in one boot.
    pub fn shares_machine_with(self, other: Self) -> bool {
        self.cpus() == other.cpus() && (self == Self::Passt) == (other == Self::Passt)
    }

    /// The exchanges that are measured: fewer of those that cost more.
    pub fn exchanges(self) -> usize {
        match self {
            Self::Large | Self::Pipeline | Self::Connect | Self::One => 5_000,
            _ => 20_000,
        }
    }
}

impl fmt::Display for Shape {
    /// Its name on the command line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
