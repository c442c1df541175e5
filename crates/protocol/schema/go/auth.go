// Code generated from protocol.json by `cargo xtask codegen`. DO NOT EDIT.

package protocol

// Auth is a pointer to any message of this family. The bodies of the RPCs that authenticate a connection.
type Auth interface {
	Message
	isAuth()
}

// DecodeAuth decodes data, which is one whole message. The message shares its memory.
// The error is a *DecodeError.
func DecodeAuth(data []byte) (Auth, error) {
	return decode(&reader{rest: data}, newAuth)
}

func newAuth(typeID byte) Auth {
	switch typeID {
	case 234:
		return new(SaslMessage)
	case 251:
		return new(AuthMessage)
	}
	return nil
}

// SaslMessage is type 234. A client's DIGEST-MD5 token. The server's tokens are bare RPC answers, with no envelope.
type SaslMessage struct {
	// The application whose secret is being proved.
	AppID string
	// The token.
	Body []byte
}

func (*SaslMessage) isAuth() {}

func (m *SaslMessage) read(r *reader) {
	m.AppID = r.string()
	r.i32() // Spark ignores the body's length, right or wrong.
	m.Body = r.take(len(r.rest))
}

func (m *SaslMessage) write(w *writer) {
	w.start(234)
	w.string(m.AppID)
	w.i32(int32(len(m.Body)))
	w.raw(m.Body)
}

// AuthMessage is type 251. An X25519 public key sealed with the shared secret: the challenge and the response of Spark's own handshake.
type AuthMessage struct {
	// The application whose secret is being proved.
	AppID string
	// 16 random bytes, from which the sealing key is derived.
	Salt []byte
	// A 12-byte nonce, the 32-byte key under AES-GCM, and a 16-byte tag.
	Ciphertext []byte
}

func (*AuthMessage) isAuth() {}

func (m *AuthMessage) read(r *reader) {
	m.AppID = r.string()
	m.Salt = r.bytes()
	m.Ciphertext = r.bytes()
}

func (m *AuthMessage) write(w *writer) {
	w.start(251)
	w.string(m.AppID)
	w.bytes(m.Salt)
	w.bytes(m.Ciphertext)
}
