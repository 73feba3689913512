//! The arguments that say what init does, for a guest of ours or an exported image.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use ukl_build::Bundle;
use ukl_manifest::{Feature, GuestPath};
use ukl_vm::{Addressing, Boot};

use super::values::{addressing, mapping, variable};

#[derive(Args, Debug, Default, PartialEq)]
pub struct BootArgs {
    /// Set an environment variable
    #[arg(long, value_name = "KEY=VALUE", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(Vec<u8>, Vec<u8>)>,

    /// Copy a file or folder into the guest's memory
    #[arg(long, value_name = "HOST:GUEST", value_parser = OsStringValueParser::new().try_map(mapping))]
    file: Vec<(PathBuf, GuestPath)>,

    /// Copy one of the host's programs, with its libraries, into the guest
    #[arg(long, value_name = "NAME")]
    program: Vec<String>,

    /// Run a shell command as an ordinary process beside the application
    #[arg(long, value_name = "COMMAND")]
    beside: Vec<OsString>,

    /// Start the application through a shell command, such as "strace -f"
    #[arg(long, value_name = "COMMAND")]
    under: Option<OsString>,

    /// The address on a tap device, or of an exported image
    #[arg(long, value_name = "dhcp|ADDRESS/PREFIX[,GATEWAY[,DNS]]", value_parser = addressing)]
    pub ip: Option<Addressing>,

    /// The application's arguments, which follow those in its manifest
    #[arg(last = true)]
    pub args: Vec<OsString>,
}

impl BootArgs {
    /// The host's files, each with its path in the guest. An image brings its own shell.
    pub fn files(&self, is_image: bool) -> Result<Vec<(PathBuf, PathBuf)>> {
        let shell =
            (!is_image && (self.under.is_some() || !self.beside.is_empty())).then_some("/bin/sh");
        let mut files = Vec::new();
        for program in self.program.iter().map(String::as_str).chain(shell) {
            files.extend(ukl_image::program_files(program)?.into_iter().map(Into::into));
        }
        files.extend(self.file.iter().map(|(host, guest)| (host.clone(), guest.as_path().into())));
        Ok(files)
    }

    /// What a specialised kernel must keep for these arguments.
    pub fn features(&self) -> impl Iterator<Item = Feature> + use<> {
        let neighbours = self.under.is_some() || !self.beside.is_empty();
        [(neighbours, Feature::Neighbours), (self.ip.is_some(), Feature::Network)]
            .into_iter()
            .filter_map(|(needed, feature)| needed.then_some(feature))
    }

    /// The bundle's settings, with these over them.
    pub fn boot(&self, bundle: &Bundle) -> Boot {
        let (run, own) = (&bundle.run, |text: &OsString| text.clone().into_vec());
        let bytes = |text: &String| text.clone().into_bytes();
        // The application's words reach the shell as arguments, never as part of the script.
        let under = self.under.iter().flat_map(|command| {
            let script = [b"exec ", command.as_bytes(), b" \"$@\""].concat();
            [b"/bin/sh".into(), b"-c".into(), script, b"sh".into()]
        });
        let workdir = run.workdir.as_ref().map(|it| it.as_path().as_os_str().as_bytes().to_vec());
        Boot {
            command: under.chain(bundle.command(self.args.iter().map(own).collect())).collect(),
            env: run
                .env
                .iter()
                .map(|(key, it)| (bytes(key), bytes(it)))
                .chain(self.env.clone())
                .collect(),
            workdir: workdir.unwrap_or_default(),
            user: run.user,
            launcher: bundle.launch.launcher || self.under.is_some(),
            startup: run.startup.iter().map(bytes).collect(),
            beside: run.beside.iter().map(bytes).chain(self.beside.iter().map(own)).collect(),
            sysctls: run.sysctls.clone().into_iter().collect(),
            limits: run.limits.iter().map(|(name, value)| (*name as u32, *value as u64)).collect(),
            interfaces: Vec::from_iter(self.ip.clone().map(|addressing| ukl_vm::Interface {
                mac: None,
                addressing,
                fallback: false,
            })),
            ..Boot::default()
        }
    }
}
