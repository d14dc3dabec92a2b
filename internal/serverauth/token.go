package serverauth

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"fmt"
)

// A new server that has a token never sends it, since it cannot yet tell a server from a stranger. It sends the token's
// fingerprint, and gets the key sealed with the token. That also proves to it that the sender knows the token.

// Fingerprint names a token without giving it away.
func Fingerprint(token string) [sha256.Size]byte {
	return sha256.Sum256([]byte("muster token fingerprint " + token))
}

// Seal encrypts a key for whoever has a token.
func Seal(key Key, token string) ([]byte, error) {
	sealer, err := cipherOf(token)
	if err != nil {
		return nil, err
	}
	return sealer.Seal(nil, nil, key[:], nil), nil
}

// Unseal is the inverse of Seal.
func Unseal(sealed []byte, token string) (Key, error) {
	sealer, err := cipherOf(token)
	if err != nil {
		return Key{}, err
	}
	key, err := sealer.Open(nil, nil, sealed, nil)
	if err != nil {
		return Key{}, fmt.Errorf("the secret was not sealed with this server's token: %w", err)
	}
	return ParseKey(key)
}

func cipherOf(token string) (cipher.AEAD, error) {
	key := sha256.Sum256([]byte("muster token key " + token))
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
