//! Hosts unlike this one: other package managers, other sources, and another Rust.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::thread;

use crate::support::*;

#[test]
fn the_install_line_is_that_of_the_host_s_package_manager() {
    for (manager, parts) in [
        ("dnf", ["dnf install -y", " libstdc++-static ", " gcc-c++ ", " glibc-static "]),
        ("pacman", ["pacman -S", " gcc ", " python ", " xz"]),
    ] {
        let folder = Folder::new();
        symlink("/bin/false", folder.join(manager)).unwrap();
        let mut doctor = ukl("doctor");
        doctor.current_dir(folder.path()).env("PATH", ".");
        assert_has(&text(&doctor.exits(125).stderr), &parts);
    }
}

#[test]
fn doctor_refuses_a_named_source_that_the_build_would() {
    let folder = Folder::new();
    folder.write("version.h", "#define VERSION \"2.31\"\n");
    for (flag, cause) in
        [("--glibc-source", "glibc 2.31 is not supported"), ("--linux-source", "is not Linux")]
    {
        assert_has(&text(&ukl("doctor").arg(flag).arg(folder.path()).exits(125).stderr), &[cause]);
    }
}

#[test]
fn a_source_that_apt_lacks_comes_from_a_mirror_unless_ukl_is_offline() {
    let folder = Folder::new();
    let port = free_port();
    let source = fs::read_to_string(probe()).unwrap() + &format!("// {:?}\n", folder.path());
    folder.write("source/main.c", source);
    let sum = shell(folder.path(), "tar cf app.tar source; sha256sum app.tar").succeeds();
    let manifest = format!(
        "[source]\napt = 'no-such-source'\n\
         [[source.else]]\napt = 'redis'\nseries = '0.1'\n\
         [[source.else]]\nurl = 'http://127.0.0.1:{port}/releases/app.tar'\nsha256 = '{}'\n\
         [build]\nscript = ['$CC main.c -o app']\noutput = 'app'\n",
        &sum[..64]
    );
    let app = folder.write("app/ukl.toml", manifest);
    folder.write("page", "served\n");
    let run = |words: &str| {
        let mut run = run(&app, words);
        run.env("no_proxy", "*").args(["--file", &folder.mapping("page", "/page")]);
        run.args(["--", "cat", "/page"]);
        run
    };
    run("").refuses(&["curl"]);
    run("--offline").refuses(&["app.tar must be downloaded"]);

    let mirror = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--mirror http://{}/all/", mirror.local_addr().unwrap());
    let tarball = fs::read(folder.join("app.tar")).unwrap();
    let server = thread::spawn(move || {
        let (mut client, _) = mirror.accept().unwrap();
        let lines = BufReader::new(&client).lines().map(Result::unwrap);
        let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        client.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &tarball[..]].concat()).unwrap();
        request
    });
    assert_eq!(run(&flag).succeeds(), "served\n");
    assert_eq!(server.join().unwrap()[0], "GET /all/app.tar HTTP/1.1");
    assert_eq!(run("--offline").succeeds(), "served\n");

    // Offline, apt cannot be asked about a new name, and the tarball serves.
    let unasked = format!("no-such-source-{port}");
    fs::write(&app, fs::read_to_string(&app).unwrap().replace("no-such-source", &unasked)).unwrap();
    assert_eq!(run("--offline").succeeds(), "served\n");
}

#[test]
fn an_imported_cache_builds_no_kernel_and_a_project_s_rust_is_not_asked() {
    let folder = tempfile::tempdir().unwrap();
    let script = "cargo-ukl run --timeout 300 /bin/true; cargo-ukl cache export saved
        export UKL_CACHE_DIR=$PWD/cache UKL_OFFLINE=1; cargo-ukl cache import saved
        rm -r cache/store/guest; export CARGO=/bin/false RUSTUP_TOOLCHAIN=0.1
        cargo-ukl run --timeout 300 /bin/cat -- /proc/ukl 2>&1";
    let output = shell(folder.path(), script).succeeds();
    assert!(counter(&output, "bypass") > 0 && output.contains("Building ukl-init"), "{output}");
    assert!(!output.contains("Building Linux") && !output.contains("Building glibc"), "{output}");
}
