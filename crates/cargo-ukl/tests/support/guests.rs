//! Detached guests, with a state folder of their own.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use super::*;

/// What the Redis on the host's `port` answers to `words`.
pub fn redis(port: u16, words: &str) -> String {
    let mut client = Command::new("redis-cli");
    client.args(["-p", &port.to_string()]).args(words.split(' ')).succeeds().trim().to_owned()
}

/// Every guest that it has started is stopped on drop.
pub struct Guests {
    pub folder: Folder,
    /// A free port of the host's.
    pub port: u16,
}

impl Guests {
    pub fn new() -> Self {
        Self { folder: Folder::new(), port: free_port() }
    }

    /// The tool, in the folder.
    pub fn ukl(&self, words: &str) -> Command {
        self.in_folder(ukl(words))
    }

    /// Has `command`, which is some release of the tool, work in the folder and keep its state there.
    pub fn in_folder(&self, mut command: Command) -> Command {
        command.env("UKL_STATE_DIR", self.folder.join("state")).current_dir(self.folder.path());
        command
    }

    /// Starts `words` as the guest `g`, with `guest_port` published, and waits for that port.
    pub fn start(&self, guest_port: u16, words: &str) {
        let ours = format!("run --timeout 900 -d --name g --publish {}:{guest_port}", self.port);
        self.ukl(&format!("{ours} {words}")).succeeds();
        self.ukl("wait g").succeeds();
    }

    /// Starts Redis on the volume `disk`, and waits until it has loaded its data.
    pub fn start_redis(&self, words: &str) {
        self.start(6379, &format!("redis --volume disk:/data {words}"));
        self.ukl(&format!("wait g -- redis-cli -e -p {} ping", self.port)).succeeds();
    }

    pub fn redis(&self, words: &str) -> String {
        redis(self.port, words)
    }

    /// A counter of the guest's /proc/ukl.
    pub fn counter(&self, name: &str) -> u64 {
        counter(&self.ukl("exec g cat /proc/ukl").succeeds(), name)
    }

    /// What `ps --json` says of the first guest.
    pub fn status(&self) -> serde_json::Value {
        let all: serde_json::Value = self.ukl("ps --json").succeeds().parse().unwrap();
        all["guests"][0].clone()
    }

    /// The process that supervises `g`.
    pub fn supervisor(&self) -> u32 {
        let record = fs::read(self.folder.join("state/guests/g/state.json")).unwrap();
        let state: serde_json::Value = serde_json::from_slice(&record).unwrap();
        state["pid"].as_u64().unwrap() as u32
    }

    /// Kills the supervisor of `g`, and so its machine, as a power cut would.
    pub fn cut_power(&self) {
        send_signal(self.supervisor(), Signal::KILL);
        eventually(|| self.ukl("ps").succeeds().contains("lost") && self.disk_is_free());
    }

    /// Whether no machine has the volume `disk` locked.
    fn disk_is_free(&self) -> bool {
        match fs::File::open(self.folder.join("disk")) {
            Ok(disk) => disk.try_lock().is_ok(),
            Err(_) => true,
        }
    }

    /// A shell script, in the folder.
    pub fn shell(&self, script: &str) -> Command {
        self.in_folder(shell(self.folder.path(), script))
    }

    /// The `sh` blocks of a guide, with a free port.
    pub fn commands_of(&self, guide: &str) -> String {
        let path = checkout().join("docs/guides").join(guide);
        let page = fs::read_to_string(path).unwrap().replace("8000", &self.port.to_string());
        let blocks = page.split("```sh\n").skip(1);
        blocks.map(|rest_of_page| rest_of_page.split_once("```").unwrap().0).collect()
    }

    /// Runs those in turn, and returns what they print.
    pub fn follow(&self, guide: &str) -> String {
        // Cargo and CMake cannot work under a path with a colon.
        let work = tempfile::tempdir().unwrap();
        self.shell(&self.commands_of(guide)).current_dir(work.path()).succeeds()
    }
}

impl Drop for Guests {
    fn drop(&mut self) {
        let mut logs = String::new();
        for guest in fs::read_dir(self.folder.join("state/guests")).into_iter().flatten() {
            let guest = guest.unwrap();
            let _ = self.ukl("stop --timeout 1").arg(guest.file_name()).output();
            logs += &text(&fs::read(guest.path().join("output.log")).unwrap_or_default());
        }
        if !std::thread::panicking() {
            assert_no_kernel_warning(&logs);
        }
    }
}
