package fleet

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// answer has a message to be signed, if any.
type answer struct {
	code    int
	message proto.Message
}

// ServeHTTP ignores the UUID in a path, as Adam does.
func (c *Controller) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	verb := path.Base(r.URL.Path)
	if !strings.HasPrefix(r.URL.Path, "/api/v2/edgedevice/") || (r.Method == http.MethodGet) != (verb == "ping" || verb == "certs") {
		verb = "unknown"
	}
	var out response
	c.locked(func() {
		if out = c.fault.refuse(verb); out.code == 0 {
			a := c.handle(verb, body)
			out = c.fault.spoil(verb, response{code: a.code, body: sealed(a.message, c.signing)}, c)
		}
		c.heard.Requests[verb]++
		c.heard.Requests[fmt.Sprint(verb, " ", out.code)]++
		c.heard.Client = r.RemoteAddr
	})
	out.write(w, r)
}

func sealed(message proto.Message, signer keyPair) []byte {
	if message == nil {
		return nil
	}
	payload, _ := proto.Marshal(message)
	sender := sha256.Sum256(signer.text())
	body, _ := proto.Marshal(&eveapi.AuthContainer{
		ProtectedPayload: &eveapi.AuthBody{Payload: payload}, Algo: eveapi.HashAlgorithm_HASH_ALGORITHM_SHA256_32BYTES,
		SenderCertHash: sender[:], SignatureHash: signer.sign(payload),
	})
	return body
}

func (c *Controller) handle(verb string, body []byte) answer {
	var envelope eveapi.AuthContainer
	switch err := proto.Unmarshal(body, &envelope); {
	case verb == "ping":
		return answer{code: http.StatusOK}
	case verb == "certs":
		return answer{http.StatusOK, c.certificates()}
	case err != nil || len(body) == 0:
		return answer{code: map[bool]int{true: http.StatusBadRequest, false: http.StatusInternalServerError}[verb == "register"]}
	case verb == "register":
		return answer{code: c.register(&envelope)}
	}
	payload := envelope.GetProtectedPayload().GetPayload()
	if c.device == nil || [sha256.Size]byte(append(envelope.GetSenderCertHash(), make([]byte, sha256.Size)...)) != sha256.Sum256(c.device.Raw) ||
		!verify(c.device, payload, envelope.GetSignatureHash()) {
		return answer{code: http.StatusUnauthorized}
	}
	switch verb {
	case "uuid":
		c.checker.delivered = false // The node may have started anew.
		return answer{http.StatusOK, &eveapi.UuidResponse{Uuid: UUID}}
	case "attest":
		return c.attest(payload)
	case "config":
		return c.poll(payload)
	case "info", "metrics":
		return answer{code: c.listen(verb, payload)}
	}
	return answer{code: http.StatusNotFound}
}

func (c *Controller) certificates() *eveapi.ZControllerCert {
	list := &eveapi.ZControllerCert{}
	for kind, pair := range map[eveapi.ZCertType]keyPair{
		eveapi.ZCertType_CERT_TYPE_CONTROLLER_SIGNING: c.signing, eveapi.ZCertType_CERT_TYPE_CONTROLLER_INTERMEDIATE: c.middle,
		eveapi.ZCertType_CERT_TYPE_CONTROLLER_ECDH_EXCHANGE: c.elsewhere,
	} {
		hash := sha256.Sum256(pair.text())
		list.Certs = append(list.Certs, &eveapi.ZCert{HashAlgo: eveapi.HashAlgorithm_HASH_ALGORITHM_SHA256_16BYTES, CertHash: hash[:16], Type: kind, Cert: pair.text()})
	}
	return list
}

// twiceEncoded reads PEM that is base64 once more.
func twiceEncoded(text []byte) *x509.Certificate {
	text, _ = base64.StdEncoding.AppendDecode(nil, text)
	if block, _ := pem.Decode(text); block != nil {
		certificate, _ := x509.ParseCertificate(block.Bytes)
		return certificate
	}
	return nil
}

func (c *Controller) register(envelope *eveapi.AuthContainer) int {
	var request eveapi.ZRegisterMsg
	payload := envelope.GetProtectedPayload().GetPayload()
	_ = proto.Unmarshal(payload, &request)
	switch sender, device := twiceEncoded(envelope.GetSenderCert()), twiceEncoded(request.GetPemCert()); {
	case sender == nil || device == nil:
		return http.StatusBadRequest
	case !verify(sender, payload, envelope.GetSignatureHash()):
		return http.StatusUnauthorized
	case !sender.Equal(c.onboarding.Certificate) || request.GetSerial() != Serial:
		return http.StatusForbidden
	case c.device.Equal(device):
		return http.StatusInternalServerError
	case c.device != nil:
		return http.StatusConflict
	default:
		c.device = device
		return http.StatusCreated
	}
}

func (c *Controller) attest(payload []byte) answer {
	if !bytes.Equal(payload, []byte{0x08, 0x03}) {
		return answer{code: http.StatusBadRequest}
	}
	if c.token == nil {
		c.token = make([]byte, 128)
		_, _ = rand.Read(c.token)
	}
	return answer{http.StatusCreated, &eveapi.ZAttestResponse{
		RespType:  eveapi.ZAttestRespType_ATTEST_RESP_QUOTE_RESP,
		QuoteResp: &eveapi.ZAttestQuoteResp{Response: eveapi.ZAttestResponseCode_Z_ATTEST_RESPONSE_CODE_SUCCESS, IntegrityToken: c.token},
	}}
}

func (c *Controller) served() *eveapi.ConfigResponse {
	config := proto.CloneOf(c.config)
	config.ControllercertConfighash = hashOf(c.signing.Raw)
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(config)
	return &eveapi.ConfigResponse{Config: data, ConfigHash: hashOf(data)}
}

func (c *Controller) poll(payload []byte) answer {
	var request eveapi.ConfigRequest
	switch err := proto.Unmarshal(payload, &request); {
	case err != nil || c.token == nil || !bytes.Equal(request.GetIntegrityToken(), c.token):
		return answer{code: http.StatusForbidden}
	case c.config == nil:
		return answer{code: http.StatusNotFound}
	case c.served().GetConfigHash() == request.GetConfigHash():
		c.checker.delivered = true
		return answer{code: http.StatusNotModified}
	}
	c.checker.noteServed(c.config)
	return answer{http.StatusOK, c.served()}
}

func (c *Controller) listen(verb string, payload []byte) int {
	info, metrics := &eveapi.ZInfoMsg{}, &eveapi.ZMetricMsg{}
	switch {
	case verb == "info" && proto.Unmarshal(payload, info) == nil && info.GetDevId() == UUID:
		id := cmp.Or(info.GetNiinfo().GetNetworkID(), info.GetAinfo().GetAppID())
		if code := c.fault.refuse(cmp.Or(id, "device")).code; code != 0 {
			return code
		}
		c.checker.info(info)
		c.heard.Infos[id] = info
		if app := info.GetAinfo(); app.GetAppName() != "" {
			c.heard.States[app.GetAppName()] = slices.Compact(append(slices.Clone(c.heard.States[app.GetAppName()]), app.GetState()))
		}
	case verb == "metrics" && proto.Unmarshal(payload, metrics) == nil && metrics.GetDevID() == UUID:
		c.checker.metrics(metrics)
		c.heard.Metrics = metrics
	default:
		return http.StatusBadRequest
	}
	return http.StatusCreated
}
