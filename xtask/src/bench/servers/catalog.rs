//! The servers that are measured, and where each comes from.

use std::path::PathBuf;

use anyhow::Result;
use ukl_build::{App, Builder};
use ukl_host::process::{command, output};
use ukl_host::tools::{Tool, tool};

use super::passt;
use super::protocol::Protocol;
use super::shape::Shape;
use crate::{app, app_at, checkout};

/// A server, and what to ask it.
pub struct Server {
    pub name: &'static str,
    origin: Origin,
    /// What the host must have, to build it or to lend it libraries.
    pub tools: &'static [Tool],
    pub args: &'static [&'static str],
    /// An argument with which it serves in the fastest way that Linux has.
    pub rival: Option<&'static str>,
    pub port: u16,
    pub protocol: Protocol,
    pub shapes: &'static [Shape],
}

enum Origin {
    /// An application in the checkout, which ukl builds.
    Checkout(&'static str),
    /// A program in Debian's packages, as Debian built it.
    Debian { packages: &'static [&'static str], program: &'static str },
    /// A Go module in the checkout, as Go builds it.
    Go(&'static str),
}

pub const DEBIAN_REDIS: Server = Server {
    name: "Debian's Redis",
    origin: Origin::Debian {
        packages: &["redis-server", "redis-tools"],
        program: "usr/bin/redis-server",
    },
    // It needs the same libraries as its tools.
    tools: &[tool("redis-cli", "redis-tools"), passt::TOOL],
    args: &["--protected-mode", "no", "--save", ""],
    rival: None,
    port: 6379,
    protocol: Protocol::Redis,
    shapes: &[
        Shape::Get,
        Shape::Set,
        Shape::One,
        Shape::Ipv6,
        Shape::Pipeline,
        Shape::Connect,
        Shape::Page,
        Shape::Large,
        Shape::Published,
        Shape::Passt,
        Shape::TwoCpus,
    ],
};

pub const NGINX: Server = Server {
    name: "Debian's nginx",
    origin: Origin::Debian { packages: &["nginx"], program: "usr/sbin/nginx" },
    tools: &[tool("/usr/lib/x86_64-linux-gnu/libssl.so.3", "libssl3")],
    args: &["-e", "stderr", "-c", "/srv/nginx.conf"],
    rival: None,
    port: 80,
    protocol: Protocol::File,
    shapes: &[Shape::Get, Shape::Connect],
};

pub const DEBIAN_MEMCACHED: Server = Server {
    name: "Debian's memcached",
    origin: Origin::Debian { packages: &["memcached"], program: "usr/bin/memcached" },
    tools: &[
        tool("/usr/lib/x86_64-linux-gnu/libevent-2.1.so.7", "libevent-2.1-7"),
        tool("/usr/lib/x86_64-linux-gnu/libsasl2.so.2", "libsasl2-2"),
    ],
    args: &["--user=nobody", "--conn-limit=8192"],
    rival: None,
    port: 11211,
    protocol: Protocol::Memcached,
    shapes: &[Shape::Get],
};

pub const AXUM: Server = Server {
    name: "axum",
    origin: Origin::Checkout("benches/axum"),
    tools: &[],
    args: &[],
    rival: None,
    port: 8080,
    protocol: Protocol::Greeting,
    shapes: &[Shape::Get],
};

pub const GO: Server = Server {
    name: "Go's net/http",
    origin: Origin::Go("benches/go"),
    tools: &[tool("go", "golang-go")],
    ..AXUM
};

pub const REDIS: Server = Server {
    name: "The Redis example",
    origin: Origin::Checkout("examples/redis"),
    tools: &[],
    args: &["--save", ""],
    shapes: &[Shape::Get],
    ..DEBIAN_REDIS
};

pub const MEMCACHED: Server = Server {
    name: "The memcached example",
    origin: Origin::Checkout("examples/memcached"),
    tools: &[],
    args: &["--conn-limit=8192"],
    ..DEBIAN_MEMCACHED
};

pub const ECHO: Server = Server {
    name: "Echo",
    origin: Origin::Checkout("benches/echo"),
    tools: &[],
    args: &[],
    rival: Some("io_uring"),
    port: 7000,
    protocol: Protocol::Echo,
    shapes: &[Shape::Get],
};

impl Server {
    pub fn app(&self, builder: &Builder) -> Result<App> {
        match self.origin {
            Origin::Checkout(path) => app(builder, path),
            Origin::Debian { packages, program } => {
                app_at(builder, &builder.unpack_packages(packages)?.join(program))
            }
            Origin::Go(module) => app_at(builder, &build_go(module)?),
        }
    }
}

fn build_go(module: &str) -> Result<PathBuf> {
    let executable = checkout("target/go/server");
    let mut go = command("go");
    go.args(["build", "-buildvcs=false", "-o"]).arg(&executable);
    output(go.current_dir(checkout(module)).env("CGO_ENABLED", "0"))?;
    Ok(executable)
}
