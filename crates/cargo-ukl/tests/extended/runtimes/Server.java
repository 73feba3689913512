import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;

/** The server that runtimes.rs describes, with a thread for each connection. */
public class Server {
    static final class Node {
        final long value;
        final Node next;

        Node(long value, Node next) {
            this.value = value;
            this.next = next;
        }
    }

    static native int ring();

    /** The walk ends in a null reference, which the runtime catches as SIGSEGV. */
    static long sumOfSquares(int count) {
        Node list = null;
        for (long number = 1; number <= count; number++) {
            list = new Node(number * number, list);
        }
        long sum = 0;
        try {
            for (Node node = list; ; node = node.next) {
                sum += node.value;
            }
        } catch (NullPointerException end) {
            return sum;
        }
    }

    static void serve(Socket client) {
        try (client) {
            BufferedReader requests = new BufferedReader(new InputStreamReader(client.getInputStream()));
            OutputStream replies = client.getOutputStream();
            for (String line = requests.readLine(); line != null; line = requests.readLine()) {
                long answer = line.equals("ring") ? ring() : sumOfSquares(Integer.parseInt(line));
                replies.write(Long.toString(answer).concat("\n").getBytes());
            }
        } catch (IOException error) {
            error.printStackTrace();
        }
    }

    public static void main(String[] arguments) throws IOException {
        // As a jar with native code in it does.
        System.load(Files.copy(Path.of("/srv/ring.so"), Path.of("/tmp/ring.so")).toString());

        ServerSocket listener = new ServerSocket(7000);
        while (true) {
            Socket client = listener.accept();
            new Thread(() -> serve(client)).start();
        }
    }
}
