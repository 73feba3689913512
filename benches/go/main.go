// An HTTP server that knows nothing of ukl.
package main

import (
	"io"
	"log"
	"net/http"
)

func main() {
	http.HandleFunc("/", func(writer http.ResponseWriter, _ *http.Request) {
		io.WriteString(writer, "Hello, World!")
	})
	log.Fatal(http.ListenAndServe(":8080", nil))
}
