//! The frozen files of tests/released, which stand for what users of a release already have.

use std::fs;
use std::path::{Path, PathBuf};

use super::checkout;

/// The commit of the release, which is also the name of its folder.
pub const RELEASE: &str = "de2f5cc";

/// The path of one of the release's files or folders.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(RELEASE).join(name)
}

/// Copies what is in the release's folder `name` to the folder `to`, ready for use.
///
/// `@CHECKOUT@` and `@PORT@` are filled in. A name loses its `.in`, which is there to hide a
/// `Cargo.toml` from cargo.
pub fn copy_fixture(name: &str, to: &Path, port: u16) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(fixture(name)).unwrap() {
        let entry = entry.unwrap();
        let file_name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            copy_fixture(&format!("{name}/{file_name}"), &to.join(file_name), port);
            continue;
        }
        let content = fs::read_to_string(entry.path())
            .unwrap()
            .replace("@CHECKOUT@", checkout().to_str().unwrap())
            .replace("@PORT@", &port.to_string());
        fs::write(to.join(file_name.trim_end_matches(".in")), content).unwrap();
    }
}

/// The words of the row that `ps` has printed for the guest `name`.
#[track_caller]
pub fn ps_row(table: &str, name: &str) -> String {
    for line in table.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if words.first() == Some(&name) {
            return words[1..].join(" ");
        }
    }
    panic!("{name} is not in:\n{table}")
}
