//! Writing a tree as an OCI layout, with one layer.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use oci_spec::image::{ANNOTATION_REF_NAME, MediaType};
use serde_json::{Value, json};
use ukl_host::files;

use crate::{Tree, sha256};

/// What an image that we write runs.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// The command, to which a container's arguments are added.
    pub entrypoint: Vec<String>,
    /// Variables, as `KEY=VALUE`.
    pub env: Vec<String>,
    /// The user and group, as `1000:1000`, if not root's.
    pub user: Option<String>,
    /// The working directory, if not `/`.
    pub workdir: Option<String>,
    /// Ports, as `80/tcp`.
    pub ports: Vec<String>,
    /// The manifest's annotations, which are the configuration's labels too.
    pub annotations: BTreeMap<String, String>,
}

/// Makes `folder` a layout with one image, whose tag is `latest`.
pub fn write_layout(folder: &Path, tree: &Tree, process: &Process) -> Result<()> {
    // Writes a blob, and returns its descriptor.
    let store = |kind: MediaType, data: &[u8]| -> Result<Value> {
        let digest = sha256(data);
        files::write(&folder.join("blobs/sha256").join(&digest), data)?;
        Ok(json!({ "mediaType": kind, "digest": format!("sha256:{digest}"), "size": data.len() }))
    };
    let mut plain = Vec::new();
    tree.write_tar(&mut plain)?;
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(&plain)?;

    let ports: BTreeMap<_, _> = process.ports.iter().map(|port| (port, json!({}))).collect();
    let mut config = json!({
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Entrypoint": process.entrypoint,
            "Env": process.env,
            "ExposedPorts": ports,
            "Labels": process.annotations,
        },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", sha256(&plain))] },
    });
    if let Some(user) = &process.user {
        config["config"]["User"] = json!(user);
    }
    if let Some(workdir) = &process.workdir {
        config["config"]["WorkingDir"] = json!(workdir);
    }
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MediaType::ImageManifest,
        "config": store(MediaType::ImageConfig, config.to_string().as_bytes())?,
        "layers": [store(MediaType::ImageLayerGzip, &packed.finish()?)?],
        "annotations": process.annotations,
    });
    let mut descriptor = store(MediaType::ImageManifest, manifest.to_string().as_bytes())?;
    descriptor["annotations"] = json!({ ANNOTATION_REF_NAME: "latest" });

    let index = json!({ "schemaVersion": 2, "manifests": [descriptor] });
    files::write(&folder.join("index.json"), index.to_string())?;
    files::write(&folder.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)
}
