package fleet

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"path"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// Reply is a status code, and the message to sign and send with it, if there is one.
type Reply struct {
	Code    int
	Message proto.Message
	Signer  KeyPair
}

// ReadRequest returns the last element of a request's path, such as "config", and the request's body.
// It ignores the UUID in a path, as Adam does.
func ReadRequest(r *http.Request) (verb string, body []byte) {
	body, _ = io.ReadAll(r.Body)
	verb = path.Base(r.URL.Path)
	if !strings.HasPrefix(r.URL.Path, "/api/v2/edgedevice/") || (r.Method == http.MethodGet) != (verb == "ping" || verb == "certs") {
		verb = "unknown"
	}
	return verb, body
}

func (c *Controller) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply := c.Handle(ReadRequest(r))
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body())
}

// Body returns the message in its signed envelope.
func (r Reply) Body() []byte {
	if r.Message == nil {
		return nil
	}
	payload, _ := proto.Marshal(r.Message)
	sender := sha256.Sum256(r.Signer.certificatePEM())
	body, _ := proto.Marshal(&eveapi.AuthContainer{
		ProtectedPayload: &eveapi.AuthBody{Payload: payload}, Algo: eveapi.HashAlgorithm_HASH_ALGORITHM_SHA256_32BYTES,
		SenderCertHash: sender[:], SignatureHash: r.Signer.sign(payload),
	})
	return body
}

// Handle acts on a request as [ReadRequest] returns it.
func (c *Controller) Handle(verb string, body []byte) (reply Reply) {
	c.WithState(func(s *State) {
		reply.Code, reply.Message = c.dispatch(s, verb, body)
		if reply.Signer = s.Signing; s.Forge && verb == "config" {
			reply.Signer = c.Untrusted
		}
	})
	return reply
}

func (c *Controller) dispatch(s *State, verb string, body []byte) (int, proto.Message) {
	var envelope eveapi.AuthContainer
	switch err := proto.Unmarshal(body, &envelope); {
	case verb == "ping":
		return http.StatusOK, nil
	case verb == "certs":
		return http.StatusOK, c.certificates(s.Signing)
	case err != nil || len(body) == 0:
		return map[bool]int{true: http.StatusBadRequest, false: http.StatusInternalServerError}[verb == "register"], nil
	case verb == "register":
		return s.register(&envelope, c.onboarding.Certificate), nil
	}
	payload := envelope.GetProtectedPayload().GetPayload()
	if s.Device == nil || [sha256.Size]byte(append(envelope.GetSenderCertHash(), make([]byte, sha256.Size)...)) != sha256.Sum256(s.Device.Raw) ||
		!verify(s.Device, payload, envelope.GetSignatureHash()) {
		return http.StatusUnauthorized, nil
	}
	switch verb {
	case "uuid":
		return http.StatusOK, &eveapi.UuidResponse{Uuid: UUID}
	case "attest":
		return s.attest(payload)
	case "config":
		return s.poll(payload)
	case "info", "metrics":
		return s.takeReport(verb, payload), nil
	case "newlogs":
		if _, _, err := ReadDeviceLogs(payload); err != nil && !errors.Is(err, bufio.ErrTooLong) {
			return http.StatusBadRequest, nil
		}
		return http.StatusCreated, nil
	case "flowlog":
		return http.StatusCreated, nil // Adam stores the bytes without parsing them.
	}
	return http.StatusNotFound, nil
}

func (c *Controller) certificates(signing KeyPair) *eveapi.ZControllerCert {
	list := &eveapi.ZControllerCert{}
	for kind, pair := range map[eveapi.ZCertType]KeyPair{
		eveapi.ZCertType_CERT_TYPE_CONTROLLER_SIGNING: signing, eveapi.ZCertType_CERT_TYPE_CONTROLLER_INTERMEDIATE: c.Intermediate,
		eveapi.ZCertType_CERT_TYPE_CONTROLLER_ECDH_EXCHANGE: c.Untrusted,
	} {
		hash := sha256.Sum256(pair.certificatePEM())
		list.Certs = append(list.Certs, &eveapi.ZCert{HashAlgo: eveapi.HashAlgorithm_HASH_ALGORITHM_SHA256_16BYTES, CertHash: hash[:16], Type: kind, Cert: pair.certificatePEM()})
	}
	return list
}

// parseBase64PEM reads a PEM certificate that has been encoded in base64 as a whole.
func parseBase64PEM(text []byte) *x509.Certificate {
	text, _ = base64.StdEncoding.AppendDecode(nil, text)
	if block, _ := pem.Decode(text); block != nil {
		certificate, _ := x509.ParseCertificate(block.Bytes)
		return certificate
	}
	return nil
}

func (s *State) register(envelope *eveapi.AuthContainer, onboarding *x509.Certificate) int {
	var request eveapi.ZRegisterMsg
	payload := envelope.GetProtectedPayload().GetPayload()
	_ = proto.Unmarshal(payload, &request)
	switch sender, device := parseBase64PEM(envelope.GetSenderCert()), parseBase64PEM(request.GetPemCert()); {
	case sender == nil || device == nil:
		return http.StatusBadRequest
	case !verify(sender, payload, envelope.GetSignatureHash()):
		return http.StatusUnauthorized
	case !sender.Equal(onboarding) || request.GetSerial() != Serial:
		return http.StatusForbidden
	case s.Device.Equal(device):
		return http.StatusInternalServerError
	case s.Device != nil:
		return http.StatusConflict
	default:
		s.Device = device
		return http.StatusCreated
	}
}

func (s *State) attest(payload []byte) (int, proto.Message) {
	if !bytes.Equal(payload, []byte{0x08, 0x03}) {
		return http.StatusBadRequest, nil
	}
	if s.Token == nil {
		s.Token = make([]byte, 128)
		_, _ = rand.Read(s.Token)
	}
	return http.StatusCreated, &eveapi.ZAttestResponse{
		RespType:  eveapi.ZAttestRespType_ATTEST_RESP_QUOTE_RESP,
		QuoteResp: &eveapi.ZAttestQuoteResp{Response: eveapi.ZAttestResponseCode_Z_ATTEST_RESPONSE_CODE_SUCCESS, IntegrityToken: s.Token},
	}
}

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return base64.URLEncoding.EncodeToString(sum[:])
}

func (s *State) poll(payload []byte) (int, proto.Message) {
	var request eveapi.ConfigRequest
	switch err := proto.Unmarshal(payload, &request); {
	case err != nil || s.Token == nil || !bytes.Equal(request.GetIntegrityToken(), s.Token):
		return http.StatusForbidden, nil
	case s.config == nil:
		return http.StatusNotFound, nil
	}
	s.config.ControllercertConfighash = hashOf(s.Signing.Raw)
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(s.config)
	if hashOf(data) == request.GetConfigHash() {
		return http.StatusNotModified, nil
	}
	return http.StatusOK, &eveapi.ConfigResponse{Config: data, ConfigHash: hashOf(data)}
}

func (s *State) takeReport(verb string, payload []byte) int {
	info, metrics := &eveapi.ZInfoMsg{}, &eveapi.ZMetricMsg{}
	switch {
	case verb == "info" && proto.Unmarshal(payload, info) == nil && info.GetDevId() == UUID:
		s.DeviceInfo, s.AppInfos[info.GetAinfo().GetAppID()] = cmp.Or(info.GetDinfo(), s.DeviceInfo), info.GetAinfo()
	case verb == "metrics" && proto.Unmarshal(payload, metrics) == nil && metrics.GetDevID() == UUID:
	default:
		return http.StatusBadRequest
	}
	return http.StatusCreated
}
