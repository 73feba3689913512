//! The project's own files that a build reads: kernel code, the glibc overlay, guest crates
//! and examples. The tool carries them, so it needs no checkout.

use ukl_host::Key;

/// Each file's path in the checkout, and its content.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

/// The files whose paths begin with `prefix`, by the rest of their paths.
pub fn under(prefix: &str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    FILES.iter().filter_map(move |(name, data)| Some((name.strip_prefix(prefix)?, *data)))
}

/// Adds the files whose paths begin with `prefix`.
pub(crate) fn add_to(mut key: Key, prefix: &str) -> Key {
    for (name, data) in under(prefix) {
        key = key.with(name).with(data);
    }
    key
}

/// The names of the bundled examples, sorted.
pub fn examples() -> Vec<&'static str> {
    under("examples/").filter_map(|(name, _)| name.strip_suffix("/ukl.toml")).collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn every_example_of_the_checkout_is_carried() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
        for name in ukl_host::files::list(&folder).unwrap() {
            let name = format!("examples/{}", name.display());
            let is_carried = super::FILES.iter().any(|(path, _)| *path == name);
            assert!(is_carried, "link {name} from assets/");
        }
    }
}
