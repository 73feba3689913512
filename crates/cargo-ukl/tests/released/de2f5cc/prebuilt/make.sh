# Makes the prebuilt files with the host's own compiler.
gcc -shared -fPIC plugin.c -o plugin.so
gcc -s app.c -o app
