//! Images from a registry. skopeo fetches them into one OCI layout, in which they share their layers.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Error, Result};
use ukl_host::process::command;
use ukl_host::tools::{self, Tool, tool};
use ukl_host::{Cache, Job, Key, files};
use ukl_image::{Corrupt, Image};

use super::{Root, write};
use crate::recipe;

/// What pulling needs.
pub const TOOLS: &[Tool] = &[tool("skopeo", "skopeo")];

const TRIES: usize = 4;
const CUT_OFF: &str = "the download was cut off";

/// Words in skopeo's error, and what they mean.
const CAUSES: [(&str, &str); 9] = [
    ("invalid username/password", "the registry has refused the name or the password"),
    ("unauthorized", "the registry has refused the credentials, or needs some; see `docker login`"),
    ("denied", "the registry has no such image, or does not let you have it"),
    ("manifest unknown", "the registry has no such image"),
    ("no image found in", "it is not built for linux/amd64"),
    ("Digest did not match", "the download is corrupt"),
    ("does not match", "the download is corrupt"),
    ("unexpected EOF", CUT_OFF),
    ("pinging container registry", "the registry cannot be reached"),
];

/// An image's name, less `docker://`.
#[derive(Clone, Copy)]
pub(crate) struct Reference<'a>(pub &'a str);

impl Root {
    /// That of the image that `reference` names. As with Docker, one that is here already is pulled
    /// again only to `refresh` it.
    pub(crate) fn of_registry(reference: Reference, refresh: bool, cache: &Cache) -> Result<Self> {
        let title = format!("Pulling {reference}");
        let (folder, _lock) = cache.workspace("registry", &title)?;
        let layout = folder.join("layout");
        let tag = Key::default().with(reference.0).finish();
        // This has the digest of the manifest, once the whole image is here.
        let receipt = folder.join(&tag);

        if refresh || !receipt.exists() {
            cache.require_network(reference.0)?;
            tools::require(TOOLS)?;
            let draft = receipt.with_extension("new");
            cache.stage(&format!("pull-{tag}"), &title, |job| {
                // skopeo tries again after other network errors, but not after this one.
                for _ in 1..TRIES {
                    match reference.pull(job, &layout, &tag, &draft) {
                        Err(error) if error.downcast_ref() == Some(&CUT_OFF) => {}
                        result => return result,
                    }
                }
                reference.pull(job, &layout, &tag, &draft)
            })?;
            files::rename(&draft, &receipt)?;
        }

        let key = Key::default().with(files::read(&receipt)?);
        let dir = recipe::IMAGE_ROOT.entry(cache, key, "Reading the image", |_, out| {
            let image = Image::open(&layout, Some(&tag), out).inspect_err(|error| {
                // The next try asks the registry again, and for any file that has gone bad here.
                let _ = files::remove(&receipt);
                if let Some(Corrupt(name)) = error.downcast_ref() {
                    let _ = files::remove(&layout.join(name));
                }
            })?;
            write(image.tree, image.config, out)
        })?;
        Ok(Self { dir })
    }
}

impl Reference<'_> {
    fn pull(self, job: &Job, layout: &Path, tag: &str, receipt: &Path) -> Result<()> {
        let mut skopeo = command(tools::locate("skopeo")?);
        skopeo.args(["--override-os=linux", "--override-arch=amd64", "copy", "--retry-times=3"]);
        // Converting Docker's manifest to OCI's would lose the health check.
        skopeo.args(["--preserve-digests", "--remove-signatures", "--digestfile"]).arg(receipt);
        if self.is_on_loopback() {
            skopeo.arg("--src-tls-verify=false");
        }
        skopeo.arg(format!("docker://{}", self.without_needless_tag()));
        skopeo.arg(format!("oci:{}:{tag}", layout.display()));

        let mut last_line = String::new();
        let pulled = job.run_reading(&mut skopeo, |line| {
            last_line.clone_from(&line);
            Some(line)
        });
        pulled
            .map_err(|error| explain(error, &last_line))
            .with_context(|| format!("cannot pull {self}"))
    }

    /// As Docker does, this takes plain HTTP and any certificate from there.
    fn is_on_loopback(self) -> bool {
        let Some((host_and_port, _)) = self.0.split_once('/') else { return false };
        let host = host_and_port.rsplit_once(':').map_or(host_and_port, |(host, _)| host);
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    }

    /// Docker ignores the tag in `NAME:TAG@DIGEST`, and skopeo refuses it.
    fn without_needless_tag(self) -> String {
        let Some((name, digest)) = self.0.split_once('@') else { return self.0.to_owned() };
        let untagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        format!("{}@{digest}", untagged.map_or(name, |(name, _)| name))
    }
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

fn explain(error: Error, last_line: &str) -> Error {
    match CAUSES.into_iter().find(|(words, _)| last_line.contains(words)) {
        Some((_, cause)) => error.context(cause),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_tls() {
        for (name, is_local) in [
            ("localhost:5000/a:1", true),
            ("127.0.0.2/a", true),
            ("[::1]:5000/a", true),
            ("localhost:5000", false),
            ("localhost.example.org/a", false),
        ] {
            assert_eq!(Reference(name).is_on_loopback(), is_local, "{name}");
        }
    }

    #[test]
    fn a_digest_takes_the_place_of_a_tag() {
        for name in ["host:5000/a:1@sha256:0", "host:5000/a@sha256:0"] {
            assert_eq!(Reference(name).without_needless_tag(), "host:5000/a@sha256:0");
        }
    }
}
