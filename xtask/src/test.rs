//! `test`. No test is ever skipped: whatever one needs is built or installed first.

use anyhow::{Result, ensure};
use cargo_ukl::{Global, Ui};
use clap::Args;
use ukl_build::PACKAGE_TOOLS;
use ukl_guest::export::DISK_TOOLS;
use ukl_host::Cache;
use ukl_host::system::Manager;
use ukl_host::tools::{self, Tool, tool};
use ukl_image::squashfs;
use ukl_manifest::Mode;

use crate::conformance::Conformance;
use crate::sources::pass_sources;

/// The guest tests that need only the two usual kernels, and no package's root.
const QUICK: [&str; 5] = ["guard::", "operating::", "planning::", "running::", "volumes::"];

/// What those drive.
const QUICK_TOOLS: &[Tool] = &[tool("redis-cli", "redis-tools"), tool("strace", "strace")];

/// The clients and debuggers that the other guest tests drive.
const TOOLS: &[Tool] = &[
    tool("/usr/lib/python3/dist-packages/prometheus_client", "python3-prometheus-client"),
    tool("/usr/lib/python3/dist-packages/numpy", "python3-numpy"),
    tool("buildah", "buildah"),
    tool("busybox", "busybox"),
    tool("cmake", "cmake"),
    tool("curl", "curl"),
    tool("docker-registry", "docker-registry"),
    tool("gdb", "gdb"),
    tool("git", "git"),
    tool("htpasswd", "apache2-utils"),
    tool("ip", "iproute2"),
    tool("meson", "meson"),
    tool("musl-gcc", "musl-tools"),
    tool("openssl", "openssl"),
    tool("perf", "linux-perf"),
    tool("pkg-config", "pkgconf"),
    tool("psql", "postgresql-client"),
    tool("redis-benchmark", "redis-tools"),
    tool("setcap", "libcap2-bin"),
    tool("skopeo", "skopeo"),
    tool("umoci", "umoci"),
];

/// What the extended tests need besides.
const EXTENDED_TOOLS: &[Tool] = &[
    tool("/usr/lib/jvm/java-17-openjdk-amd64/bin/javac", "openjdk-17-jdk-headless"),
    tool("/usr/share/ovmf/OVMF.fd", "ovmf"),
    tool("/usr/lib/python3.11/ensurepip", "python3-venv"),
    tool("bpftrace", "bpftrace"),
    tool("containerd", "containerd"),
    tool("dnsmasq", "dnsmasq-base"),
    tool("go", "golang-go"),
    tool("runc", "runc"),
];

#[derive(Args)]
pub struct Test {
    /// Run only the Rust tests whose names contain this, whether quick or long
    filter: Option<String>,

    /// Run all that the quick tests leave out, and a sample of each conformance suite
    #[arg(long, conflicts_with_all = ["filter", "extended"])]
    long: bool,

    /// Run the extended tests in place of the usual ones. They build several more kernels
    #[arg(long)]
    extended: bool,
}

impl Test {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        global.require(ui, &self.tools()?)?;
        build_first_guests(global, ui)?;

        let run = |words: &str| {
            let mut tests = crate::cargo(&format!("test --workspace --all-features {words}"));
            pass_sources(&mut tests, global)?;
            crate::run(tests.args(&self.filter))
        };
        if self.extended {
            // One of them cleans the cache.
            run("--test extended -- --test-threads=1")
        } else if self.filter.is_some() {
            run("--no-fail-fast --")
        } else if self.long {
            run(&format!("--no-fail-fast -- --skip {}", QUICK.join(" --skip ")))?;
            Conformance::sample().run(global, ui)
        } else {
            run("--no-fail-fast --lib --bins")?;
            run(&format!("--test guest -- {}", QUICK.join(" ")))
        }
    }

    fn tools(&self) -> Result<Vec<Tool>> {
        let building = tools::for_building();
        let quick = [&building, tools::RUN, tools::VOLUME, squashfs::TOOLS, QUICK_TOOLS].concat();
        if !self.long && !self.extended && self.filter.is_none() {
            return Ok(quick);
        }
        ensure!(tools::manager() == Some(Manager::Apt), "only the quick tests can run without apt");
        let extra = if self.extended { &[EXTENDED_TOOLS, DISK_TOOLS].concat()[..] } else { &[] };
        let long = [&Conformance::tools(), PACKAGE_TOOLS, TOOLS, &crate::codegen::needed(), extra];
        Ok([quick, long.concat()].concat())
    }
}

/// Builds what the tests would build anyway, but for many minutes and out of sight.
///
/// The cache is closed again on return, since a test cannot clean one that is in use.
fn build_first_guests(global: &Global, ui: &Ui) -> Result<()> {
    let cache = Cache::open(ui)?;
    let builder = global.builder(&cache)?;
    let hello = crate::app(&builder, "examples/hello")?;
    for mode in [Mode::Shortcut, Mode::Linux] {
        builder.build(&hello, mode)?;
    }
    Ok(())
}
