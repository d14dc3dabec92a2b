package checks

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/muster-registry/muster/internal/pb"
)

const shortTimeout = int64(50 * time.Millisecond)

// expect runs one probe and returns its output, which must hold words.
func expect(t *testing.T, options Options, def *pb.CheckDefinition, status pb.Status, words string) string {
	t.Helper()
	r := NewRunner(options)
	seen := r.runProbe(t.Context(), def)
	output := truncate(seen.output, seen.rest, r.outputLimit(def))
	if seen.status != status || !strings.Contains(output, words) {
		t.Errorf("%v: got %v %.300q, want %v with %q", def, seen.status, output, status, words)
	}
	return output
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func closedAddress(t *testing.T) string {
	t.Helper()
	listener := listen(t)
	if err := listener.Close(); err != nil {
		t.Fatal(err)
	}
	return listener.Addr().String()
}

func target(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/echo":
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintln(w, r.Method, r.Host, r.Header["X-Probe"], string(body), r.Header.Get("Authorization"), r.Header.Get("X-Api-Key"))
	case "/hang":
		<-r.Context().Done()
	case "/endless":
		for chunk := []byte(strings.Repeat("x", 4096)); ; {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	default:
		code, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Location", "/200")
		w.WriteHeader(code)
	}
}

func tlsTarget(t *testing.T) (*httptest.Server, Options) {
	t.Helper()
	server := httptest.NewUnstartedServer(http.HandlerFunc(target))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return server, Options{TLS: func() *tls.Config { return &tls.Config{RootCAs: roots, ServerName: "server.dc1.consul"} }}
}

func TestHTTP(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(target))
	defer server.Close()
	get := func(path string) *pb.CheckDefinition {
		return &pb.CheckDefinition{Type: pb.CheckType_HTTP, Target: server.URL + path}
	}
	for path, want := range map[string]pb.Status{"/204": passing, "/302": passing, "/429": warning, "/404": critical, "/500": critical} {
		expect(t, Options{}, get(path), want, "HTTP GET "+server.URL+path)
	}

	def := get("/302")
	def.DisableRedirects = true
	expect(t, Options{}, def, critical, "302 Found")

	def = get("/echo")
	def.Method, def.Body = "POST", "hi"
	def.Header = map[string]*pb.Strings{"x-probe": {Values: []string{"first", "second"}}, "host": {Values: []string{"web.test"}}}
	expect(t, Options{}, def, passing, "POST web.test [first second] hi")

	def = get("/hang")
	def.Timeout = shortTimeout
	expect(t, Options{}, def, critical, "timed out after 50ms")

	def = get("/endless")
	def.OutputMaxSize = 1 << 30
	if output := expect(t, Options{OutputLimit: 200}, def, passing, "xxx... [at least"); len(output) > 200 {
		t.Errorf("kept %d bytes", len(output))
	}
}

func TestHTTPOutputHoldsNoSecret(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(target))
	defer server.Close()
	for address, want := range map[string]pb.Status{server.Listener.Addr().String(): passing, closedAddress(t): critical} {
		output := expect(t, Options{}, &pb.CheckDefinition{
			Type:   pb.CheckType_HTTP,
			Target: "http://hunter1:hunter2@" + address + "/echo?key=hunter3",
			Header: map[string]*pb.Strings{"X-Api-Key": {Values: []string{"hunter4"}}},
		}, want, address+"/echo")
		if strings.Contains(output, "hunter") || strings.Contains(output, "aHVudGVy") {
			t.Errorf("a secret shows in %q", output)
		}
	}
}

func TestTLS(t *testing.T) {
	server, trusting := tlsTarget(t)
	services := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&server.TLS.Certificates[0])))
	for kind, address := range map[pb.CheckType]string{
		pb.CheckType_HTTP: server.URL + "/200",
		pb.CheckType_TCP:  server.Listener.Addr().String(),
		pb.CheckType_GRPC: serveHealth(t, services),
	} {
		def := &pb.CheckDefinition{Type: kind, Target: address, UseTls: true}
		expect(t, Options{}, def, critical, "certificate")
		expect(t, trusting, def, passing, "")
		def.TlsServerName = "example.com"
		expect(t, trusting, def, passing, "")
		def.TlsServerName = "other.test"
		expect(t, trusting, def, critical, "other.test")
		def.TlsSkipVerify = true
		expect(t, Options{}, def, passing, "")
	}
}

func TestSilentPeerTimesOut(t *testing.T) {
	address := listen(t).Addr().String() // the kernel accepts, and nothing answers
	for kind, address := range map[pb.CheckType]string{
		pb.CheckType_HTTP: "https://" + address, pb.CheckType_TCP: address, pb.CheckType_GRPC: address,
	} {
		expect(t, Options{}, &pb.CheckDefinition{Type: kind, Target: address, UseTls: true, Timeout: shortTimeout}, critical, "timed out")
	}
}

func TestTCP(t *testing.T) {
	expect(t, Options{}, &pb.CheckDefinition{Type: pb.CheckType_TCP, Target: listen(t).Addr().String()}, passing, "Success")
	expect(t, Options{}, &pb.CheckDefinition{Type: pb.CheckType_TCP, Target: closedAddress(t)}, critical, "refused")
}

func TestUDP(t *testing.T) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		if _, from, err := conn.ReadFrom(make([]byte, 100)); err == nil {
			_, _ = conn.WriteTo([]byte("once"), from)
		}
	}()
	address := conn.LocalAddr().String()
	expect(t, Options{}, &pb.CheckDefinition{Type: pb.CheckType_UDP, Target: address}, passing, "answered")
	expect(t, Options{}, &pb.CheckDefinition{Type: pb.CheckType_UDP, Target: address, Timeout: 4 * shortTimeout}, passing, "no answer")
	if err := conn.Close(); err != nil {
		t.Fatal(err)
	}
	expect(t, Options{}, &pb.CheckDefinition{Type: pb.CheckType_UDP, Target: address}, critical, "refused")
}

func serveHealth(t *testing.T, server *grpc.Server) string {
	t.Helper()
	statuses := health.NewServer()
	statuses.SetServingStatus("up", grpc_health_v1.HealthCheckResponse_SERVING)
	statuses.SetServingStatus("down", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	grpc_health_v1.RegisterHealthServer(server, statuses)
	listener := listen(t)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func TestGRPC(t *testing.T) {
	address := serveHealth(t, grpc.NewServer())
	ask := func(target string) *pb.CheckDefinition {
		return &pb.CheckDefinition{Type: pb.CheckType_GRPC, Target: target}
	}
	expect(t, Options{}, ask(address), passing, "success")
	expect(t, Options{}, ask(address+"/up"), passing, "success")
	expect(t, Options{}, ask(address+"/down"), critical, "NOT_SERVING")
	expect(t, Options{}, ask(address+"/other"), critical, "NotFound")
	expect(t, Options{}, ask(closedAddress(t)), critical, "refused")
}

func TestValidate(t *testing.T) {
	const web, tcp, rpc = pb.CheckType_HTTP, pb.CheckType_TCP, pb.CheckType_GRPC
	for _, test := range []struct {
		def  *pb.CheckDefinition
		want string // empty if valid
	}{
		{&pb.CheckDefinition{Type: pb.CheckType_TTL}, ""},
		{&pb.CheckDefinition{Type: web, Target: "HTTPS://[::1]:8443/a b", Method: "PURGE"}, ""},
		{&pb.CheckDefinition{Type: tcp, Target: ":ssh"}, ""},
		{&pb.CheckDefinition{Type: rpc, Target: "[::1]:9/pkg.Service/a"}, ""},
		{&pb.CheckDefinition{Type: web, Target: "localhost:80/health"}, "not a valid URL"},
		{&pb.CheckDefinition{Type: web, Target: "http://u:hunter2@a b/"}, "not a valid URL"},
		{&pb.CheckDefinition{Type: web, Target: "http://a:70000"}, "port"},
		{&pb.CheckDefinition{Type: web, Target: "http://a", Method: "GET /"}, "Method"},
		{&pb.CheckDefinition{Type: web, Target: "http://a", Header: map[string]*pb.Strings{"Key: hunter2": nil}}, "Header name"},
		{&pb.CheckDefinition{Type: web, Target: "http://a", Header: map[string]*pb.Strings{"Key": {Values: []string{"hunter2\n"}}}}, "line break"},
		{&pb.CheckDefinition{Type: tcp, Target: "localhost"}, "TCP is not a valid address"},
		{&pb.CheckDefinition{Type: tcp, Target: "tcp://localhost"}, "TCP is not a valid address"},
		{&pb.CheckDefinition{Type: pb.CheckType_UDP, Target: "a:0"}, "UDP is not a valid address"},
		{&pb.CheckDefinition{Type: rpc, Target: "a/service"}, "GRPC is not a valid address"},
		{&pb.CheckDefinition{Type: pb.CheckType_SCRIPT}, "Args"},
		{&pb.CheckDefinition{Type: tcp, Target: "a:1", FailuresBeforeWarning: 3, FailuresBeforeCritical: 2}, "FailuresBeforeWarning"},
	} {
		err := Validate(test.def)
		if text := fmt.Sprint(err); (err == nil) != (test.want == "") || !strings.Contains(text, test.want) || strings.Contains(text, "hunter") {
			t.Errorf("%v gave %v, want %q and no secret", test.def, err, test.want)
		}
	}
}
