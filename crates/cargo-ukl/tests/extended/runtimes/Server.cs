using System;
using System.IO;
using System.Net;
using System.Net.Sockets;
using System.Runtime;
using System.Runtime.InteropServices;
using System.Threading.Tasks;

/// <summary>The server that runtimes.rs describes, on the runtime's thread pool.</summary>
static class Server
{
    sealed record Node(long Value, Node Next);

    [DllImport("/tmp/ring.so", EntryPoint = "ring")]
    static extern int Ring();

    /// <summary>The walk ends in a null reference, which the runtime catches as SIGSEGV.</summary>
    static long SumOfSquares(int count)
    {
        Node list = null;
        for (long number = 1; number <= count; number++)
            list = new Node(number * number, list);
        long sum = 0;
        try
        {
            for (Node node = list; ; node = node.Next)
                sum += node.Value;
        }
        catch (NullReferenceException)
        {
            return sum;
        }
    }

    static long Answer(string request) => request switch
    {
        "ring" => Ring(),
        "collections" => GC.CollectionCount(0),
        "compiled" => JitInfo.GetCompiledMethodCount(),
        _ => SumOfSquares(int.Parse(request)),
    };

    static async Task Serve(Socket client)
    {
        using var stream = new NetworkStream(client, ownsSocket: true);
        var requests = new StreamReader(stream);
        var replies = new StreamWriter(stream) { AutoFlush = true };
        while (await requests.ReadLineAsync() is string line)
            await replies.WriteAsync($"{Answer(line)}\n");
    }

    static void Main()
    {
        // As a single-file application with native code in it does.
        File.Copy("/srv/ring.so", "/tmp/ring.so");

        var listener = new TcpListener(IPAddress.Any, 7000);
        listener.Start();
        while (true)
        {
            Socket client = listener.AcceptSocket();
            Task.Run(() => Serve(client));
        }
    }
}
