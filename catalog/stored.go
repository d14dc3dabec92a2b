package catalog

import (
	"github.com/muster-registry/muster/internal/pb"
)

// StoredService is a service that has not been decoded. The zero StoredService stands for none.
// Its strings keep a page of the catalog alive, so copy any that is to last.
type StoredService struct {
	ID, Name string
	encoded  encoded
}

func storedService(saved encoded) StoredService {
	s := StoredService{encoded: saved.field(savedItem).value}
	for f := range s.encoded.fields() {
		if f.number != itemID {
			if f.number == serviceName {
				s.Name = string(f.value)
			}
			break
		}
		s.ID = string(f.value)
	}
	return s
}

// Decode returns nil for no service.
func (s StoredService) Decode() *pb.Service {
	if s.encoded == "" {
		return nil
	}
	return decode[pb.Service](s.encoded)
}

// StoredCheck is like StoredService. It has the fields that a lease is judged by.
type StoredCheck struct {
	ID, ServiceID string
	Status        pb.Status
	Type          pb.CheckType
	LeaseFloor    uint64
	Expiry        *pb.Expiry

	// unrenewable says that it claims health for a TTL that nothing can renew. Only an external
	// check has a definition. One with a TTL is refused today, but a stored catalog may hold it.
	unrenewable bool
	encoded     encoded
}

// StoreCheck takes nil for no check.
func StoreCheck(check *pb.Check) StoredCheck {
	if check == nil {
		return StoredCheck{}
	}
	return readCheck(encode(check))
}

func storedCheck(saved encoded) StoredCheck { return readCheck(saved.field(savedItem).value) }

func readCheck(check encoded) StoredCheck {
	c := StoredCheck{encoded: check}
	for f := range check.fields() {
		switch f.number {
		case itemID:
			c.ID = string(f.value)
		case checkServiceID:
			c.ServiceID = string(f.value)
		case checkStatus:
			c.Status = pb.Status(f.varint)
		case checkType:
			c.Type = pb.CheckType(f.varint)
		case checkDefinition:
			c.unrenewable = int64(f.value.field(definitionTTL).varint) > 0
		case checkLeaseFloor:
			c.LeaseFloor = f.varint
		case checkExpiry:
			c.Expiry = decode[pb.Expiry](f.value)
		}
	}
	c.unrenewable = c.unrenewable && c.Status != pb.Status_CRITICAL
	return c
}

// Decode returns nil for no check.
func (c StoredCheck) Decode() *pb.Check {
	if c.encoded == "" {
		return nil
	}
	return decode[pb.Check](c.encoded)
}

// Output is the check's, as it is stored.
func (c StoredCheck) Output() string { return string(c.encoded.field(checkOutput).value) }

// WithStatus returns the check with another status, and no expiry.
func (c StoredCheck) WithStatus(status pb.Status, output string) StoredCheck {
	const tags = 16
	changed := c.encoded.appendWithout(make([]byte, 0, len(c.encoded)+len(output)+tags), checkStatus, checkOutput, checkExpiry)
	changed = appendVarint(changed, checkStatus, uint64(status))
	changed = appendField(changed, checkOutput, output)
	c.Status, c.Expiry, c.unrenewable, c.encoded = status, nil, false, encoded(changed)
	return c
}

// ailing reports whether the catalog itself has the check as anything but passing.
func (c StoredCheck) ailing() bool {
	return c.Status != pb.Status_PASSING || c.Expiry != nil || c.unrenewable
}

func (c StoredCheck) summary() Summary {
	return Summary{ServiceID: c.ServiceID, Status: c.Status, Maintenance: c.Type == pb.CheckType_MAINTENANCE}
}
