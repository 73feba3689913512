//! Secrets. Each goes from its file into the guest's memory, and is stored nowhere.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ukl_image::{Node, Tree};

use crate::Mapping;

const LIMIT: u64 = 1 << 20;

/// As with Docker, any user in the guest can read one: an entrypoint may change user first.
const MODE: u32 = 0o444;

/// The secrets of a guest. Each is read once, so it may come from a pipe.
#[derive(Default)]
pub struct Secrets(Vec<(Mapping, Node)>);

impl Secrets {
    pub fn read(mappings: &[Mapping]) -> Result<Self> {
        let mut secrets = Vec::new();
        for mapping in mappings {
            let shown = mapping.source.display();
            let content =
                read(&mapping.source).with_context(|| format!("cannot read the secret {shown}"))?;
            secrets.push((mapping.clone(), Node::file(content, MODE)));
        }
        Ok(Self(secrets))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add_to(&self, tree: &mut Tree) -> Result<()> {
        for (Mapping { target, .. }, node) in &self.0 {
            let path = target.as_path();
            let is_free = tree.find(path).is_none_or(|old| old.data().is_some());
            ensure!(is_free, "the secret {} would take the place of a folder", path.display());
            tree.insert(path, node.clone())?;
        }
        Ok(())
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path)?.take(LIMIT + 1).read_to_end(&mut content)?;
    ensure!(content.len() as u64 <= LIMIT, "it is over the limit of {} MiB", LIMIT >> 20);
    Ok(content)
}
