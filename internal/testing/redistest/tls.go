package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"
)

// StartTLS is [Start] for a server that speaks only TLS. Its Client and Options
// trust its certificate, which is made for this server alone.
func StartTLS(tb testing.TB, args ...string) *Server {
	tb.Helper()
	p := reservePort(tb)
	s := newServer(tb, "tcp", p.addr())

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	s.check(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	s.check(err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "redistest"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	s.check(err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})

	s.tls = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: loopback}
	s.tls.RootCAs.AppendCertsFromPEM(cert)
	s.launch([]string{
		"--port", "0",
		"--tls-port", p.String(),
		"--tls-cert-file", s.write("cert.pem", cert),
		"--tls-key-file", s.write("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
		"--tls-auth-clients", "no",
	}, args)
	return s
}
