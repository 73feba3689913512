//! Our own Rust code that runs in the guest: init, and the C library of `ukl-shortcuts`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use ukl_host::{Key, files, process, sha256_of_file, tools};

use crate::{Builder, TARGET, assets, memo, recipe};

/// One of our crates, and how to build it for the guest.
struct GuestCrate {
    package: &'static str,
    /// The other crates of ours that it uses.
    uses: &'static [&'static str],
    /// The last arguments of `cargo rustc`.
    args: &'static [&'static str],
    /// The file that cargo makes.
    product: &'static str,
}

const INIT: GuestCrate = GuestCrate {
    package: "ukl-init",
    uses: &["ukl-protocol", "ukl-sys"],
    // As a PIE it shares no address with the application, so breakpoints cannot confuse them.
    args: &["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"],
    product: "ukl-init",
};

const SHORTCUTS: GuestCrate = GuestCrate {
    package: "ukl-shortcuts",
    uses: &["ukl-sys"],
    args: &["--lib", "--crate-type=staticlib", "--features=ffi"],
    product: "libukl_shortcuts.a",
};

/// A cargo that is not steered by the one that is running this tool.
pub fn cargo() -> Command {
    let mut cargo = process::command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    for (variable, _) in env::vars_os() {
        let name = variable.to_str().unwrap_or_default();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// A `program` of the Rust that built this tool. The user's project may pin one that is too old.
pub(crate) fn own_rust(program: &str) -> PathBuf {
    Some(Path::new(env!("CARGO")).with_file_name(program))
        .filter(|path| path.exists())
        .unwrap_or(program.into())
}

impl Builder<'_> {
    /// The static executable that is the guest's PID 1.
    pub(crate) fn init(&self) -> Result<&Path> {
        Ok(memo(&self.init, || {
            // Cargo cannot see that the host's C library has changed, unless a flag does too.
            let libc = sha256_of_file(&tools::locate("libc.a")?)?;
            self.build_guest_crate(&INIT, Some(&format!("-Cmetadata={libc}")))
        })?)
    }

    /// The static library behind `ukl-shortcuts.h`.
    pub(crate) fn shortcuts_library(&self) -> Result<&Path> {
        Ok(memo(&self.shortcuts, || self.build_guest_crate(&SHORTCUTS, None))?)
    }

    fn build_guest_crate(
        &self,
        guest_crate: &GuestCrate,
        rustc_flag: Option<&str>,
    ) -> Result<PathBuf> {
        let GuestCrate { package, uses, args, product } = *guest_crate;
        let mut key = self.compiler.clone().with(self.rustc_version()?).with(TARGET).with(package);
        key = key.with(rustc_flag.unwrap_or_default());
        for name in uses.iter().chain([&package]) {
            key = assets::add_to(key, &format!("crates/{name}/"));
        }

        let title = format!("Building {package}");
        let entry = recipe::GUEST_CRATE.entry(self.cache, key, &title, |job, out| {
            let (target_dir, _lock) = self.cache.workspace("guest-crates", &title)?;
            let mut cargo = process::command(own_rust("cargo"));
            cargo.env("RUSTC", own_rust("rustc")).env_remove("RUSTUP_TOOLCHAIN");
            cargo.args(self.cache.is_offline().then_some("--offline"));
            // The user's flags, such as target-cpu, are for the application.
            cargo.env("CARGO_ENCODED_RUSTFLAGS", "").current_dir(&self.assets);
            cargo.args(["rustc", "--profile=guest", "--target", TARGET, "-p", package]);
            job.run(cargo.arg("--target-dir").arg(&target_dir).args(args).args(rustc_flag))?;
            files::copy(&target_dir.join(TARGET).join("guest").join(product), &out.join(product))
        })?;

        // Most changes to the lock file change nothing here. A copy that is named by its content
        // then keeps its name, and nothing needs linking again.
        let built = entry.join(product);
        let content = Key::default().with_content(&built)?;
        let title = format!("Storing {product}");
        let copy = recipe::RUNTIME
            .entry(self.cache, content, &title, |_, out| files::copy(&built, &out.join(product)))?;
        Ok(copy.join(product))
    }
}
