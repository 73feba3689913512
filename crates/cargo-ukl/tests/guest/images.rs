//! Container images, as umoci and skopeo make them.

use crate::support::*;

const PROGRAM: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv)
{
	int cs;
	__asm__("mov %%cs, %0" : "=r"(cs));
	printf("ring %d, %d:%d in %s, %s %s, old %d, new %d\n", cs & 3, getuid(), getgid(), getcwd(NULL, 0),
	       getenv("WORD"), argv[argc - 1], !access("/srv/old", F_OK), !access("/srv/new", R_OK));
}
"#;

const MAKE_IMAGE: &str = r#"
umoci init --layout layout; umoci new --image layout:v1
umoci unpack --rootless --image layout:v1 first; cd first/rootfs
mkdir -p usr/bin usr/lib64 usr/lib/x86_64-linux-gnu etc srv; ln -s usr/bin usr/lib usr/lib64 .
cp /lib/x86_64-linux-gnu/libc.so.6 lib/x86_64-linux-gnu; cp /lib64/ld-linux-x86-64.so.2 lib64; cp /bin/sh bin
gcc ../../main.c -o bin/app; touch srv/old; echo web:x:33:44::/srv:/bin/sh >etc/passwd
printf '#!/bin/sh\nWORD=script exec "$@"\n' >start; chmod +x start
cd ../..; umoci repack --refresh-bundle --image layout:v1 first
mv first/rootfs/srv/old first/rootfs/srv/new; umoci repack --image layout:v1 first
umoci config --image layout:v1 --config.entrypoint app --config.cmd default --config.user web \
    --config.workingdir /srv --config.env WORD=image
umoci config --image layout:v1 --tag script --clear config.entrypoint --config.entrypoint /start --config.cmd app
umoci config --image layout:v1 --tag arm --architecture arm64
skopeo --insecure-policy copy -q oci:layout:v1 docker-archive:saved.tar:app:v1
skopeo --insecure-policy copy -q --dest-compress --dest-compress-format zstd docker-archive:saved.tar oci:zstd:v1
"#;

#[test]
fn an_image_runs_as_its_configuration_says() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("main.c"), PROGRAM).unwrap();
    shell(folder.path(), MAKE_IMAGE).succeeds();
    let run = |name: &str, words| run(folder.path().join(name), words);
    let line = |ring, words| format!("ring {ring}, 33:44 in /srv, {words}, old 0, new 1\n");

    assert_eq!(run("layout", "--tag v1").succeeds(), line(0, "image default"));
    assert_eq!(run("saved.tar", "--env WORD=flag -- own").succeeds(), line(0, "flag own"));
    assert_eq!(run("saved.tar", "--mode linux").succeeds(), line(3, "image default"));
    assert_eq!(run("zstd", "").succeeds(), line(0, "image default"));
    assert_eq!(run("layout", "--tag script").succeeds(), line(0, "script app"));

    let plan = run("layout", "--tag v1 --dry-run").succeeds();
    assert_has(&plan, &["\"/usr/bin/app\"", "\"WORD\": \"image\"", "\"workdir\": \"/srv\""]);

    let plan = run("layout", "--tag v1 --entrypoint sh --dry-run").succeeds();
    assert!(plan.contains("/usr/bin/sh") && !plan.contains("default"), "{plan}");

    run("layout", "").refuses(&["several images", "--tag", "v1"]);
    run("layout", "--tag arm").refuses(&["linux/arm64"]);
    run("layout", "--tag v1 --entrypoint none").refuses(&["no program `none`"]);
    let damage = "rm first/rootfs/lib/*/libc.so.6; umoci repack --image layout:bare first; truncate -s 9000 saved.tar";
    shell(folder.path(), damage).succeeds();
    run("layout", "--tag bare --entrypoint app").refuses(&["needs the library libc.so.6"]);
    run("saved.tar", "").refuses(&["truncated"]);
}
