//! Reading a container image, from an OCI layout or a `docker save` archive.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{
    ANNOTATION_REF_NAME, Arch, Descriptor, ImageConfiguration, ImageIndex, ImageManifest, Os,
    Platform,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Config, Data, Node, Spool, Tree};

const MAX_NESTING: usize = 4;
const MAX_JSON: u64 = 64 << 20;

/// An image, with its layers applied.
#[derive(Debug)]
pub struct Image {
    /// Its files.
    pub tree: Tree,
    /// What it runs.
    pub config: Config,
}

/// Whether `path` is a layout, or an archive that may hold an image.
pub fn is_image(path: &Path) -> bool {
    if path.join("oci-layout").exists() {
        return true;
    }
    let mut start = Vec::new();
    if let Ok(file) = File::open(path) {
        // What cannot be read is not an image.
        let _ = file.take(512).read_to_end(&mut start);
    }
    let is_gzip = start.starts_with(&[0x1f, 0x8b]);
    let is_tar = start.get(257..262) == Some(b"ustar");
    is_gzip || is_tar
}

/// Where an image's own files are.
enum Store<'a> {
    Folder(&'a Path),
    Archive(Tree),
}

/// A file in a [`Store`].
struct Blob {
    name: String,
    /// The SHA-256 that it must have, if that is known.
    digest: Option<String>,
}

/// The files that one image is made of.
struct Parts {
    config: Blob,
    layers: Vec<Blob>,
}

/// The part of an image's configuration that says how to run it.
#[derive(Deserialize)]
struct Configured {
    config: Option<Config>,
}

/// The file of this name, in an image, is not what the image says that it is.
#[derive(Debug)]
pub struct Corrupt(pub String);

impl fmt::Display for Corrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} does not match its SHA-256 digest", self.0)
    }
}

impl std::error::Error for Corrupt {}

/// An entry of the `manifest.json` that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

impl Image {
    /// Reads the image at `path`, and checks every digest. `tag` chooses among several. Its
    /// files are kept in the folder `scratch`, under no name.
    pub fn open(path: &Path, tag: Option<&str>, scratch: &Path) -> Result<Self> {
        let store = Store::open(path, scratch)?;
        let Parts { config, layers } = match store.find(&Blob::named("manifest.json")) {
            Ok(listing) => docker_parts(&small(&listing)?, tag)?,
            Err(_) => store.oci_parts(tag)?,
        };

        let Configured { config: how_to_run } = store.json(&config)?;
        let config: ImageConfiguration = store.json(&config)?;
        let machine = config.architecture();
        ensure!(is_ours(config.os(), machine), foreign(config.os(), machine));
        let digests = config.rootfs().diff_ids();
        ensure!(digests.len() == layers.len(), "its manifest and its configuration disagree");

        let mut tree = Tree::default();
        let mut spool = Spool::new_in(scratch, Spool::IMAGE_LIMIT)?;
        for (layer, digest) in layers.iter().zip(digests) {
            let found = tree
                .apply(store.find(layer)?.open()?, &mut spool)
                .with_context(|| format!("cannot use the layer {}", layer.name))?;
            ensure!(*digest == format!("sha256:{found}"), layer.mismatch());
        }
        Ok(Self { tree, config: how_to_run.unwrap_or_default() })
    }
}

fn docker_parts(listing: &[u8], tag: Option<&str>) -> Result<Parts> {
    let images: Vec<Saved> = serde_json::from_slice(listing).context("manifest.json is damaged")?;
    let saved = choose(images, tag, |saved| saved.repo_tags.clone().unwrap_or_default())?;
    // The configuration is named after its digest.
    let stem = Path::new(&saved.config).file_stem().and_then(|stem| stem.to_str());
    let digest = stem.filter(|stem| stem.len() == 64).map(Into::into);
    Ok(Parts {
        config: Blob { name: saved.config, digest },
        layers: saved.layers.iter().map(|name| Blob::named(name)).collect(),
    })
}

impl<'a> Store<'a> {
    fn open(path: &'a Path, scratch: &Path) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(path));
        }
        let file = File::open(path)?;
        let mut spool = Spool::new_in(scratch, Spool::IMAGE_LIMIT)?;
        spool.check(file.metadata()?.len())?;
        let mut tree = Tree::default();
        tree.apply(file, &mut spool)?;
        Ok(Self::Archive(tree))
    }

    /// Follows indexes until one leads to a manifest. Only the outermost has tags.
    fn oci_parts(&self, mut tag: Option<&str>) -> Result<Parts> {
        let mut next = Blob::named("index.json");
        for _ in 0..MAX_NESTING {
            let is_index = self.json::<serde_json::Value>(&next)?.get("manifests").is_some();
            if !is_index {
                let manifest: ImageManifest = self.json(&next)?;
                let layers = manifest.layers().iter().map(Blob::of).collect();
                return Ok(Parts { config: Blob::of(manifest.config()), layers });
            }
            next = Blob::of(&choose_in_index(&self.json(&next)?, tag.take())?);
        }
        bail!("its indexes are nested too deeply")
    }

    fn find(&self, blob: &Blob) -> Result<Data> {
        let missing = || format!("it has no {}", blob.name);
        let data = match self {
            Self::Archive(tree) => {
                tree.find(blob.name.as_ref()).and_then(Node::data).with_context(missing)?.clone()
            }
            Self::Folder(folder) => {
                let path = file_inside(folder, &blob.name).with_context(missing)?;
                let size = path.metadata()?.len();
                ensure!(size <= Spool::IMAGE_LIMIT, Spool::over(Spool::IMAGE_LIMIT));
                Data::on_host(path, size)
            }
        };
        if let Some(digest) = &blob.digest {
            ensure!(*digest == data.sha256()?, blob.mismatch());
        }
        Ok(data)
    }

    fn json<T: DeserializeOwned>(&self, blob: &Blob) -> Result<T> {
        let text = small(&self.find(blob)?)?;
        serde_json::from_slice(&text).with_context(|| format!("{} is damaged", blob.name))
    }
}

/// The content of an index, a manifest or a configuration.
fn small(data: &Data) -> Result<Vec<u8>> {
    ensure!(data.size() <= MAX_JSON, "one of its descriptions is over {} MiB", MAX_JSON >> 20);
    data.read()
}

impl Blob {
    fn named(name: &str) -> Self {
        Self { name: name.to_owned(), digest: None }
    }

    fn of(descriptor: &Descriptor) -> Self {
        let algorithm = descriptor.digest().algorithm();
        let digest = descriptor.digest().digest();
        Self { name: format!("blobs/{algorithm}/{digest}"), digest: Some(digest.to_owned()) }
    }

    fn mismatch(&self) -> Corrupt {
        Corrupt(self.name.clone())
    }
}

/// The real path of the file `name`, unless its name or a link leads out of `folder`.
fn file_inside(folder: &Path, name: &str) -> Option<PathBuf> {
    let folder = folder.canonicalize().ok()?;
    let path = folder.join(name).canonicalize().ok()?;
    if path.is_file() && path.starts_with(folder) { Some(path) } else { None }
}

/// The one entry of `index` that is for our platform, and has `tag` if one is given.
fn choose_in_index(index: &ImageIndex, tag: Option<&str>) -> Result<Descriptor> {
    let suits = |platform: &Platform| is_ours(platform.os(), platform.architecture());
    let mut entries = index.manifests().clone();
    entries.retain(|entry| entry.platform().as_ref().is_none_or(suits));
    if entries.is_empty()
        && let Some(other) = index.manifests().iter().find_map(|entry| entry.platform().as_ref())
    {
        bail!(foreign(other.os(), other.architecture()));
    }
    // Of the variants of one image, the oldest runs on any CPU.
    let variant =
        |entry: &Descriptor| entry.platform().as_ref().map(|platform| platform.variant().clone());
    entries.sort_by_key(|entry| (tags_of(entry), variant(entry)));
    entries.dedup_by(|later, oldest| {
        tags_of(later) == tags_of(oldest) && variant(later) != variant(oldest)
    });
    choose(entries, tag, tags_of)
}

fn tags_of(entry: &Descriptor) -> Vec<String> {
    let name = entry.annotations().as_ref().and_then(|notes| notes.get(ANNOTATION_REF_NAME));
    name.into_iter().cloned().collect()
}

/// The only one of `images`, or the only one with `tag`.
fn choose<T>(
    mut images: Vec<T>,
    tag: Option<&str>,
    tags_of: impl Fn(&T) -> Vec<String>,
) -> Result<T> {
    let names = images.iter().flat_map(&tags_of).collect::<Vec<_>>().join(", ");
    if let Some(tag) = tag {
        let matches = |name: &String| name == tag || name.ends_with(&format!(":{tag}"));
        images.retain(|image| tags_of(image).iter().any(matches));
        ensure!(!images.is_empty(), "it has no tag `{tag}`; it has: {names}");
    }
    ensure!(images.len() < 2, "it holds several images; choose one with --tag: {names}");
    images.pop().context("it holds no image")
}

fn is_ours(os: &Os, machine: &Arch) -> bool {
    *os == Os::Linux && *machine == Arch::Amd64
}

fn foreign(os: &Os, machine: &Arch) -> String {
    format!("it is built for {os}/{machine}, not for linux/amd64")
}
