//! Layers and images, from well made to hostile.

use std::collections::BTreeMap;
use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use tar::EntryType::{self, Directory, Link, Regular, Symlink};
use ukl_image::{Content, Image, Process, Spool, Tree, write_layout};

/// An archive with these names as they are, which the tar crate would refuse to write. Each entry
/// is a kind, a name, and a file's content or a link's target.
fn layer(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let mut header = tar::Header::new_gnu();
        let content = if kind == Regular { text } else { "" };
        let target = if kind == Regular { "" } else { text };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn spool(limit: u64) -> Spool {
    Spool::new_in(&std::env::temp_dir(), limit).unwrap()
}

fn stack(layers: &[&[(EntryType, &str, &str)]]) -> anyhow::Result<Tree> {
    let mut tree = Tree::default();
    for entries in layers {
        tree.apply(layer(entries).as_slice(), &mut spool(Spool::IMAGE_LIMIT))?;
    }
    Ok(tree)
}

fn files(tree: &Tree) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for (path, node) in tree.iter() {
        if let Content::File(data) = &node.content {
            files.insert(
                path.display().to_string(),
                String::from_utf8_lossy(&data.read().unwrap()).into(),
            );
        }
    }
    files
}

#[test]
fn whiteouts_hide_only_lower_layers() {
    let tree = stack(&[
        &[(Regular, "a/old", "1"), (Regular, "b/gone/x", "2"), (Regular, "b/gone2", "3")],
        &[(Regular, "a/new", "4"), (Regular, "a/.wh..wh..opq", ""), (Regular, "b/.wh.gone", "")],
        &[(Regular, "c", "5"), (Regular, ".wh.c", ""), (Link, "d", "a/new")],
    ]);
    assert_eq!(
        format!("{:?}", files(&tree.unwrap())),
        r#"{"/a/new": "4", "/b/gone2": "3", "/c": "5", "/d": "4"}"#
    );
}

#[test]
fn an_opaque_folder_takes_the_place_of_a_link() {
    let tree = stack(&[
        &[(Regular, "real/kept", "1"), (Symlink, "link", "real")],
        &[(Directory, "link", ""), (Regular, "link/.wh..wh..opq", ""), (Regular, "link/new", "2")],
    ]);
    assert_eq!(format!("{:?}", files(&tree.unwrap())), r#"{"/link/new": "2", "/real/kept": "1"}"#);
}

#[test]
fn a_zstd_layer_may_have_many_frames() {
    let plain = layer(&[(Regular, "a", "1"), (Regular, "b", "2")]);
    let skippable = [0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9].to_vec();
    let frames = plain.chunks(700).map(|part| zstd::encode_all(part, 0).unwrap());
    let packed: Vec<_> = frames.flat_map(|frame| [skippable.clone(), frame].concat()).collect();
    let mut tree = Tree::default();
    tree.apply(packed.as_slice(), &mut spool(Spool::IMAGE_LIMIT)).unwrap();
    assert_eq!(format!("{:?}", files(&tree)), r#"{"/a": "1", "/b": "2"}"#);
}

#[test]
fn the_oldest_variant_of_the_platform_is_taken() {
    let folder = tempfile::tempdir().unwrap();
    let tree = stack(&[&[(Regular, "a", "1")]]).unwrap();
    write_layout(folder.path(), &tree, &Process::default()).unwrap();
    let path = folder.path().join("index.json");
    let mut index: serde_json::Value = fs::read_to_string(&path).unwrap().parse().unwrap();
    let variants = [("v3", true), ("v1", false), ("v2", true)].map(|(variant, is_absent)| {
        let mut entry = index["manifests"][0].clone();
        entry["platform"] = json!({ "os": "linux", "architecture": "amd64", "variant": variant });
        if is_absent {
            entry["digest"] = json!(format!("sha256:{}", "0".repeat(64)));
        }
        entry
    });
    index["manifests"] = json!(variants);
    fs::write(path, index.to_string()).unwrap();
    assert_eq!(files(&Image::open(folder.path(), None, folder.path()).unwrap().tree), files(&tree));
}

#[test]
fn no_name_or_link_leaves_the_root() {
    let tree = stack(&[&[
        (Regular, "/absolute", "1"),
        (Symlink, "up", "../../.."),
        (Regular, "up/through", "2"),
        (Symlink, "etc", "/other"),
        (Regular, "etc/passwd", "3"),
    ]]);
    let names: Vec<_> = files(&tree.unwrap()).into_keys().collect();
    assert_eq!(names, ["/absolute", "/other/passwd", "/through"]);

    for (entries, cause) in [
        (&[(Regular, "a/../../x", "")][..], "has `..`"),
        (&[(Link, "x", "../../etc/passwd")], "links to nothing"),
        (&[(Symlink, "a", "a"), (Regular, "a/x", "")], "form a loop"),
        (&[(Regular, "a/.wh...", "")], "hides nothing"),
    ] {
        let error = stack(&[entries]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn size_is_refused_before_it_is_read() {
    let mut header = tar::Header::new_gnu();
    header.set_path("huge").unwrap();
    header.set_size(1 << 40);
    header.set_cksum();
    let error =
        Tree::default().apply(&header.as_bytes()[..], &mut spool(Spool::IMAGE_LIMIT)).unwrap_err();
    assert!(error.to_string().contains("limit of 65536 MiB"), "{error}");

    let error = Tree::default().apply(std::io::repeat(0), &mut spool(1 << 20)).unwrap_err();
    assert!(error.to_string().contains("limit of 1 MiB"), "{error}");
}

#[test]
fn a_layout_is_read_back_and_each_blob_is_checked() {
    let folder = tempfile::tempdir().unwrap();
    let tree = stack(&[&[(Regular, "bin/a", "text"), (Link, "bin/b", "bin/a")]]).unwrap();
    let process = Process { entrypoint: vec!["/bin/a".into()], ..Process::default() };
    write_layout(folder.path(), &tree, &process).unwrap();
    let open = |tag| Image::open(folder.path(), tag, folder.path());
    let image = open(Some("latest")).unwrap();
    assert_eq!(files(&image.tree), files(&tree));
    assert_eq!(image.tree.size(), 4, "the two names are one file");
    assert_eq!(image.config.process.entrypoint(), &Some(process.entrypoint));
    assert!(open(Some("old")).unwrap_err().to_string().contains("it has: latest"));

    for blob in fs::read_dir(folder.path().join("blobs/sha256")).unwrap() {
        let path = blob.unwrap().path();
        let whole = fs::read(&path).unwrap();
        fs::write(&path, [&whole[..], b" "].concat()).unwrap();
        assert!(open(None).unwrap_err().to_string().contains("does not match its SHA-256"));
        fs::write(&path, whole).unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The model is a map of file names. Folders are a or b, and files are x or y.
    #[test]
    fn layers_agree_with_a_model(
        layers in prop::collection::vec(
            prop::collection::vec(r"([ab]/){0,3}([xy]|\.wh\.[abxy]|\.wh\.\.wh\.\.opq)", 0..8), 1..5)
    ) {
        let mut tree = Tree::default();
        let mut model = BTreeMap::<String, String>::new();
        for (number, names) in layers.iter().enumerate() {
            let text = number.to_string();
            let entries: Vec<_> = names.iter().map(|name| (Regular, &**name, &*text)).collect();
            tree.apply(layer(&entries).as_slice(), &mut spool(Spool::IMAGE_LIMIT)).unwrap();

            let (hiding, adding): (Vec<_>, Vec<_>) =
                names.iter().partition(|name| name.contains(".wh."));
            for name in hiding {
                let hidden = format!("/{}", name.replace(".wh..wh..opq", "").replace(".wh.", ""));
                model.retain(|path, _| !path.starts_with(&hidden));
            }
            model.extend(adding.iter().map(|name| (format!("/{name}"), text.clone())));
        }
        prop_assert_eq!(files(&tree), model);
    }

    #[test]
    fn any_entries_make_a_sound_tree_or_an_error(
        entries in prop::collection::vec((
            prop::sample::select(vec![Regular, Directory, Symlink, Link]),
            r"/?([ab]/){0,2}(\.wh\.)?[ab]",
            r"/?(([ab]|\.\.)/){0,2}([ab]|\.\.)",
        ), 0..6),
        damaged_place in any::<prop::sample::Index>(),
        damaged_byte in any::<u8>(),
    ) {
        let entries: Vec<_> = entries.iter().map(|(kind, name, to)| (*kind, &**name, &**to)).collect();
        let whole = layer(&entries);
        let mut damaged = whole.clone();
        *damaged_place.get_mut(&mut damaged) = damaged_byte;

        for bytes in [whole, damaged] {
            let mut tree = Tree::default();
            let _ = tree.apply(bytes.as_slice(), &mut spool(Spool::IMAGE_LIMIT));
            let nodes: BTreeMap<_, _> = tree.iter().collect();
            for folder in nodes.keys().filter_map(|path| path.parent()) {
                prop_assert!(folder == "/" || nodes[folder].content == Content::Folder);
            }
        }
    }
}
