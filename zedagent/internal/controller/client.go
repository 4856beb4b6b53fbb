// Package controller is a client of the EVE device API v2. It returns only what the controller has signed for this node.
package controller

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/plaintext"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/proto/identity"
)

const (
	maxSmallReply = 1 << 20
	// maxConfigReply leaves room for the envelope.
	maxConfigReply = plaintext.MaxFileSize + 64<<10
)

var uuidText = lazyregexp.New(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// Client talks to one controller. It stores nothing, so after a restart it fetches its UUID, token and the controller's
// certificates again. Only one goroutine may use it.
type Client struct {
	transport
	// UUID is empty until the controller has sent it.
	UUID string
	// Contact is when the controller last answered anything.
	Contact time.Time
	// Registrations counts how often the node has registered. After a registration, the controller has none of the node's earlier reports.
	Registrations int

	provision identity.Provision
	device    identity.Signer
	signers   signers
	token     []byte
	// certificatesHash is the hash of the controller's certificates, as the last config gave it.
	certificatesHash string
}

// New returns a client that has no uplink until SetUplinks is called.
func New(p identity.Provision) *Client {
	server, _ := url.Parse(p.URL)
	return &Client{transport: transport{server: server, ca: p.TLSCA}, provision: p}
}

// SetDevice sets the device's key. With a new key the node is a new device, and must onboard again.
func (c *Client) SetDevice(device identity.Signer) {
	if !device.Certificate.Equal(c.device.Certificate) {
		c.device, c.UUID, c.token = device, "", nil
	}
}

func (c *Client) exchange(ctx context.Context, path string, body []byte, limit int64) (reply, error) {
	answer, err := c.send(ctx, path, body, limit)
	if answer.code != 0 {
		c.Contact = time.Now()
	}
	return answer, err
}

func (c *Client) post(ctx context.Context, path string, message proto.Message, limit int64) (reply, error) {
	envelope, err := seal(message, c.device)
	if err != nil {
		return reply{}, err
	}
	body, _ := proto.Marshal(envelope)
	answer, err := c.exchange(ctx, path, body, limit)
	if answer.code == http.StatusUnauthorized {
		c.UUID, c.token = "", nil // The controller has forgotten the device.
	}
	return answer, err
}

func (c *Client) fetchSigners(ctx context.Context) error {
	answer, err := c.exchange(ctx, "/certs", nil, maxSmallReply)
	if err == nil && answer.code != http.StatusOK {
		err = answer.refusal()
	}
	if c.signers = nil; err != nil {
		return err
	}
	found, err := readSigners(answer.body, c.provision.Roots)
	if err == nil {
		c.signers = found
	}
	return err
}

// open verifies and decodes a reply. If the signer is unknown, it fetches the controller's certificates again.
func (c *Client) open(ctx context.Context, answer reply, into proto.Message) error {
	if answer.code/100 != 2 {
		return answer.refusal()
	}
	err := c.signers.open(answer.body, into)
	if errors.Is(err, errUnknownSigner) {
		if err = c.fetchSigners(ctx); err == nil {
			err = c.signers.open(answer.body, into)
		}
	}
	return err
}

// onboard gets the node's UUID, and registers the node if the controller does not know it. It asks for the UUID first, as a
// controller may answer a second registration with any error.
func (c *Client) onboard(ctx context.Context) error {
	if c.signers == nil {
		if err := c.fetchSigners(ctx); err != nil {
			return err
		}
	}
	if c.UUID != "" {
		return nil
	}
	answer, err := c.post(ctx, "/uuid", &emptypb.Empty{}, maxSmallReply)
	if err == nil && (answer.code == http.StatusUnauthorized || answer.code == http.StatusBadRequest) {
		if err = c.register(ctx); err != nil {
			return fmt.Errorf("register: %w", err)
		}
		answer, err = c.post(ctx, "/uuid", &emptypb.Empty{}, maxSmallReply)
	}
	var response eveapi.UuidResponse
	if err == nil {
		err = c.open(ctx, answer, &response)
	}
	if err == nil && !uuidText().MatchString(response.GetUuid()) {
		err = fmt.Errorf("%.80q is not one", response.GetUuid())
	}
	if err != nil {
		return fmt.Errorf("ask for the UUID: %w", err)
	}
	c.UUID = response.GetUuid()
	return nil
}

func (c *Client) register(ctx context.Context) error {
	base64PEM := func(s identity.Signer) []byte { return base64.StdEncoding.AppendEncode(nil, s.CertificatePEM()) }
	envelope, err := seal(&eveapi.ZRegisterMsg{PemCert: base64PEM(c.device), Serial: c.provision.Serial}, c.provision.Onboarding)
	if err != nil {
		return err
	}
	envelope.SenderCert = base64PEM(c.provision.Onboarding)
	body, _ := proto.Marshal(envelope)
	switch answer, err := c.exchange(ctx, "/register", body, maxSmallReply); {
	case err != nil:
		return err
	case answer.code/100 == 2:
		c.Registrations++
		return nil
	case answer.code == http.StatusForbidden:
		return fmt.Errorf("the controller does not list this onboarding certificate with serial %q: %w", c.provision.Serial, answer.refusal())
	case answer.code == http.StatusConflict:
		return fmt.Errorf("the controller has serial %q with another device key; remove that device there, or restore its key: %w", c.provision.Serial, answer.refusal())
	default:
		return answer.refusal()
	}
}

func (c *Client) attest(ctx context.Context) error {
	answer, err := c.post(ctx, "/id/"+c.UUID+"/attest", &eveapi.ZAttestReq{ReqType: eveapi.ZAttestReqType_ATTEST_REQ_QUOTE}, maxSmallReply)
	var verdict eveapi.ZAttestResponse
	if err == nil {
		err = c.open(ctx, answer, &verdict)
	}
	if c.token = verdict.GetQuoteResp().GetIntegrityToken(); err == nil && len(c.token) == 0 {
		err = errors.New("the controller gives no token to a node without a TPM")
	}
	if err != nil {
		return fmt.Errorf("attest: %w", err)
	}
	return nil
}

// Config onboards the node if necessary, and returns the controller's config. It returns nil if the config's hash still equals hash.
func (c *Client) Config(ctx context.Context, hash string) (*Push, error) {
	if err := c.onboard(ctx); err != nil {
		return nil, err
	}
	uuid, attested := c.UUID, c.token == nil
	var attestErr error
	if attested {
		// A controller that needs no token may not support attestation, so an error counts only if the config is refused.
		attestErr = c.attest(ctx)
	}
	ask := func() (reply, error) {
		return c.post(ctx, "/id/"+uuid+"/config", &eveapi.ConfigRequest{ConfigHash: hash, IntegrityToken: c.token}, maxConfigReply)
	}
	answer, err := ask()
	if answer.code == http.StatusForbidden && !attested {
		if attestErr = c.attest(ctx); attestErr == nil {
			answer, err = ask()
		}
	}
	switch {
	case errors.Is(err, errTooLarge):
		return nil, &Refusal{Cause: err}
	case err != nil:
		return nil, err
	case answer.code == http.StatusForbidden && attestErr != nil:
		return nil, attestErr
	case answer.code == http.StatusNotFound:
		return nil, errors.New("the controller has no config for this node yet")
	case answer.code == http.StatusNotModified:
		return nil, nil
	case answer.code == http.StatusBadRequest:
		c.UUID = "" // In the specification, 400 means that the device is not known.
	}
	var response eveapi.ConfigResponse
	if err := c.open(ctx, answer, &response); err != nil || response.Config == nil {
		return nil, err
	}
	push, err := readPush(&response, uuid)
	if err == nil && push.certificatesHash != c.certificatesHash {
		if c.certificatesHash != "" {
			c.signers = nil
		}
		c.certificatesHash = push.certificatesHash
	}
	return push, err
}

// These errors are the controller's verdict on one report. Any other error means that no report would get through now.
var (
	// ErrRejected is wrapped in the error for a report that the controller will not accept even if it is sent again.
	ErrRejected = errors.New("the controller rejects it")
	// ErrPostponed matches the error for a report that the controller may accept later.
	ErrPostponed = errors.New("the controller cannot take it now")
)

// Report sends an info or metrics message. It needs a UUID.
func (c *Client) Report(ctx context.Context, message proto.Message) error {
	path := "/info"
	if _, isMetrics := message.(*eveapi.ZMetricMsg); isMetrics {
		path = "/metrics"
	}
	answer, err := c.post(ctx, "/id/"+c.UUID+path, message, maxSmallReply)
	if err != nil {
		return err
	}
	return answer.verdict()
}

// verdict classifies the reply to a report as EVE does.
func (r reply) verdict() error {
	switch {
	case r.code/100 == 2:
		return nil
	case r.code == http.StatusUnauthorized, r.code == http.StatusProxyAuthRequired, r.code == http.StatusTooManyRequests:
		return r.refusal()
	case r.code/100 == 4 && r.code != http.StatusForbidden && r.code != http.StatusRequestTimeout:
		return fmt.Errorf("%w: %w", ErrRejected, r.refusal())
	}
	return postponed{r.refusal()}
}

// postponed matches [ErrPostponed] without adding that error's text.
type postponed struct{ error }

func (postponed) Is(target error) bool { return target == ErrPostponed }
