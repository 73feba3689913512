//! Growing volumes, and copying in and out.

use std::fs;

use crate::support::guests::Guests;
use crate::support::*;

#[test]
fn files_go_in_and_out_whole_and_a_failure_changes_nothing() {
    let guests = Guests::new();
    let folder = &guests.folder;
    let awkward = "tree/a \"b\" c/-d";
    let big: Vec<u8> = (0..20_000_000u32).map(|index| (index % 251 + 1) as u8).collect();
    folder.write("big", &big);
    folder.write(awkward, "text");
    guests.ukl("volume create disk --size 16M").succeeds();
    guests.ukl("volume copy-in disk tree /x/y").succeeds();

    let before = fs::read(folder.join("disk")).unwrap();
    guests.ukl("volume copy-in disk big /big").refuses(&["cannot copy in"]);
    guests.ukl("volume copy-in disk tree /x/y").refuses(&["has /x/y already"]);
    guests.ukl("volume grow disk --size 8M").refuses(&["can only grow"]);
    guests.ukl("volume copy-out disk /none out").refuses(&["has no /none"]);
    guests.ukl("volume copy-out disk /x big").refuses(&["big exists already"]);
    assert!(fs::read(folder.join("disk")).unwrap() == before);

    guests.ukl("volume grow disk --size 64M").succeeds();
    guests.ukl("volume copy-in disk big /big").succeeds();
    let mut read = run(probe(), "--volume");
    assert_eq!(
        read.args([&folder.mapping("disk", "/v"), "--", "cat", "/v/x/y/a \"b\" c/-d"]).succeeds(),
        "text"
    );
    guests.ukl("volume copy-out disk / all").succeeds();
    guests.ukl("volume copy-out disk /x/y back").succeeds();
    assert!(fs::read(folder.join("all/big")).unwrap() == big);
    assert_eq!(fs::read(folder.join(&awkward.replace("tree", "back"))).unwrap(), b"text");
}
