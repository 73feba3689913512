//! Small container images, in the form that `docker save` writes.

use serde_json::{Value, json};

use super::*;

/// Says who and where it is. With `wait`, it then names each signal, and ends at SIGQUIT.
pub const SERVER: &str = r#"
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv)
{
	gid_t groups[8];
	sigset_t all;
	int cs, count = getgroups(8, groups), number = 0;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	setlinebuf(stdout);
	__asm__("mov %%cs, %0" : "=r"(cs));
	printf("ring %d as %d:%d", cs & 3, getuid(), getgid());
	while (count--)
		printf(",%d", groups[count]);
	puts("");
	if (argc > 1 && argv[1][0] == '/')
		puts(dlopen(argv[1], RTLD_NOW) ? "loaded" : dlerror());
	while (argc > 1 && !strcmp(argv[1], "wait") && number != SIGQUIT && !sigwait(&all, &number))
		printf("signal %d\n", number);
}
"#;

/// Makes the folder `root`, with the host's shell, BusyBox, setpriv and `server`.
pub const MAKE_ROOT: &str = r#"
mkdir -p root/bin root/etc; gcc server.c -o root/bin/server; cp /bin/sh /bin/busybox /usr/bin/setpriv root/bin
for library in $(ldd /usr/bin/setpriv /bin/busybox 2>/dev/null | grep -o '/lib[^ ]*'); do
    cp -n --parents $library root; done
for name in $(busybox --list); do [ -e root/bin/$name ] || ln -s busybox root/bin/$name; done
printf 'root:x:0:0::/:/bin/sh\nweb:x:33:33::/:/bin/sh\n' >root/etc/passwd
printf 'root:x:0:\nweb:x:33:\nlogs:x:44:web\n' >root/etc/group
"#;

impl Folder {
    /// Makes `image.tar`. The `script` changes its root, and may act as root there.
    pub fn make_image(&self, script: &str, config: Value) {
        self.write("server.c", SERVER);
        let pack = "tar --xattrs --xattrs-include='*' -cf ../layer.tar .";
        self.write("make", format!("rm -rf root\n{MAKE_ROOT}\ncd root\n{script}\n{pack}"));
        let sum = shell(self.path(), "fakeroot sh -e make; sha256sum layer.tar").succeeds();

        let rootfs = json!({ "type": "layers", "diff_ids": [format!("sha256:{}", &sum[..64])] });
        let whole =
            json!({ "architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs });
        self.write("config.json", whole.to_string());
        let manifest = json!([{ "Config": "config.json", "Layers": ["layer.tar"] }]);
        self.write("manifest.json", manifest.to_string());
        shell(self.path(), "tar cf image.tar manifest.json config.json layer.tar").succeeds();
    }
}
