//! A container image to test or to measure: a layer of Debian's packages, and one of its own.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use ukl_build::Builder;
use ukl_host::cache::Scratch;
use ukl_host::process::command;
use ukl_host::{Cache, Job, Key, files, sha256_of_file};
use ukl_manifest::{Origin, Source};

const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

/// What a Dockerfile would say.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    packages: Vec<String>,
    /// conda-forge's packages, which go in /opt/conda.
    conda: Vec<String>,
    /// Text files, each of them executable.
    files: BTreeMap<String, String>,
    /// A script that adds files to its working directory, on the host.
    prepare: String,
    /// A source package, which that finds in `$SOURCE`.
    source: Option<String>,
    /// Packages whose files it finds in `$UNPACKED`.
    unpack: Vec<String>,
    /// As OCI has it.
    config: Value,
}

impl Recipe {
    /// That of an image with only the files that `script` makes.
    pub fn of_script(script: String) -> Self {
        Self { prepare: script, ..Self::default() }
    }

    /// The image's OCI layout.
    pub fn build(&self, name: &str, builder: &Builder) -> Result<PathBuf> {
        let cache = builder.cache();
        let key = Key::default().with(format!("{self:?}"));
        cache.entry("app-image", key, &format!("Making the image of {name}"), |job, out| {
            let work = Scratch::new(out.join("work"))?;
            let mut layers = Vec::new();
            if !self.packages.is_empty() {
                layers.push(store(out, LAYER, &self.install_packages(name, cache)?)?);
            }
            layers.push(store(out, LAYER, &self.make_own_layer(builder, job, work.path())?)?);
            self.describe(out, &layers, work.path())
        })
    }

    fn install_packages(&self, name: &str, cache: &Cache) -> Result<PathBuf> {
        let key = Key::default().with(self.packages.join(","));
        let title = format!("Installing the packages of {name}");
        let entry = cache.entry("app-packages", key, &title, |job, out| {
            ukl_build::install_packages(job, &self.packages, &out.join("root.tar"))
        })?;
        Ok(entry.join("root.tar"))
    }

    fn make_own_layer(&self, builder: &Builder, job: &Job, work: &Path) -> Result<PathBuf> {
        let folder = work.join("layer");
        files::create_dir(&folder)?;
        for (path, text) in &self.files {
            let path = folder.join(path.trim_start_matches('/'));
            files::write(&path, text)?;
            fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
        }
        if !self.conda.is_empty() {
            let mut install = command("micromamba");
            install.args(["create", "--yes", "--override-channels", "--channel", "conda-forge"]);
            job.run(install.arg("--prefix").arg(folder.join("opt/conda")).args(&self.conda))?;
        }

        let mut prepare = command("sh");
        if let Some(package) = self.source.clone() {
            let source = Source::from(Origin::Apt(package));
            builder.source(&source)?.unpack(job, &work.join("source"))?;
            prepare.env("SOURCE", work.join("source"));
        }
        if !self.unpack.is_empty() {
            let packages: Vec<_> = self.unpack.iter().map(String::as_str).collect();
            prepare.env("UNPACKED", builder.unpack_packages(&packages)?);
        }
        job.run(prepare.args(["-ec", &self.prepare]).current_dir(&folder))?;

        let archive = work.join("layer.tar");
        let mut tar = command("tar");
        tar.args(["--create", "--owner=0", "--group=0", "--mode=go+rX", "--file"]).arg(&archive);
        job.run(tar.arg(".").current_dir(&folder))?;
        Ok(archive)
    }

    fn describe(&self, layout: &Path, layers: &[Value], work: &Path) -> Result<()> {
        let store_json = |name: &str, value: Value| {
            files::write(&work.join(name), value.to_string())?;
            store(layout, &format!("application/vnd.oci.image.{name}.v1+json"), &work.join(name))
        };
        let digests: Vec<_> = layers.iter().map(|layer| &layer["digest"]).collect();
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": self.config,
            "rootfs": { "type": "layers", "diff_ids": digests },
        });
        let config = store_json("config", config)?;
        let manifest = json!({ "schemaVersion": 2, "config": config, "layers": layers });
        let index = json!({ "schemaVersion": 2, "manifests": [store_json("manifest", manifest)?] });
        files::write(&layout.join("index.json"), index.to_string())?;
        files::write(&layout.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)
    }
}

/// Makes `file` a blob of `layout`, and returns its descriptor.
fn store(layout: &Path, kind: &str, file: &Path) -> Result<Value> {
    let digest = sha256_of_file(file)?;
    let blobs = layout.join("blobs/sha256");
    files::create_dir(&blobs)?;
    fs::hard_link(file, blobs.join(&digest))?;
    let size = file.metadata()?.len();
    Ok(json!({ "mediaType": kind, "digest": format!("sha256:{digest}"), "size": size }))
}
