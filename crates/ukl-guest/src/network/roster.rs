//! A network's folder. Each *seat* is a file, whose number is the end of its guest's address.
//!
//! The file holds the guest's name, and is locked while that guest runs. It stays afterwards, so a
//! name keeps its address.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ukl_host::files;

use crate::name::{Name, state_folder};

const SEATS: RangeInclusive<u8> = 2..=254;

/// A later format gets a folder of its own.
const FOLDER: &str = "networks/1";

pub struct Roster {
    path: PathBuf,
    folder: File,
}

/// A seat that this process holds.
pub struct Seat {
    pub number: u8,
    _lock: File,
}

impl Roster {
    pub fn open(network: &Name) -> Result<Self> {
        let path = state_folder()?.join(FOLDER).join(network.as_str());
        // Whoever can reach the sockets is on the network.
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        created.with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { folder: File::open(&path)?, path })
    }

    /// Takes the seat that `name` had before, or else a new one, or else that of a stopped guest.
    pub fn take_seat(&self, name: &Name) -> Result<Seat> {
        let one_at_a_time = File::open(&self.path)?;
        one_at_a_time.lock()?;

        let names = self.names();
        if let Some((&number, _)) = names.iter().find(|(_, held)| *held == name.as_str()) {
            return self.lock(number).with_context(|| format!("the name {name} is in use there"));
        }
        let new_seats = SEATS.filter(|number| !names.contains_key(number));
        let seat = new_seats.chain(SEATS).find_map(|number| self.lock(number).ok());
        let seat = seat.with_context(|| format!("it has {} guests already", SEATS.len()))?;
        files::write(&self.seat_path(seat.number), name.as_str())?;
        Ok(seat)
    }

    /// The name in each seat that has one.
    pub fn names(&self) -> BTreeMap<u8, String> {
        let mut names = BTreeMap::new();
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let Ok(number) = entry.file_name().to_string_lossy().parse() else { continue };
            let text = fs::read_to_string(entry.path()).unwrap_or_default();
            if text.parse::<Name>().is_ok() {
                names.insert(number, text);
            }
        }
        names
    }

    /// A socket's path must be short, and the folder's may not be, so this one is in /proc.
    pub fn socket_path(&self, seat: u8) -> PathBuf {
        format!("/proc/self/fd/{}/{seat}.socket", self.folder.as_raw_fd()).into()
    }

    fn lock(&self, number: u8) -> Result<Seat> {
        let file = File::options().append(true).create(true).open(self.seat_path(number))?;
        ensure!(file.try_lock().is_ok(), "its guest is running");
        Ok(Seat { number, _lock: file })
    }

    fn seat_path(&self, number: u8) -> PathBuf {
        self.path.join(number.to_string())
    }
}
