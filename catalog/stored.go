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
	service := saved.one()
	return StoredService{ID: string(service.one()), Name: string(service.field(itemName).value), encoded: service}
}

// peek fills in, at next to no cost, the fields that a service's hashes cover. They are good until into is used again.
func (s StoredService) peek(into *pb.Service) *pb.Service {
	if s.encoded == "" {
		return nil
	}
	clear(into.Meta)
	*into = pb.Service{Id: s.ID, Name: s.Name, Tags: into.Tags[:0], Meta: into.Meta}
	for f := range s.encoded.fields() {
		switch f.number {
		case serviceTags:
			into.Tags = append(into.Tags, string(f.value))
		case serviceAddress:
			into.Address = string(f.value)
		case servicePort:
			into.Port = uint32(f.varint)
		case serviceSocketPath:
			into.SocketPath = string(f.value)
		case serviceMeta:
			if into.Meta == nil {
				into.Meta = map[string]string{}
			}
			into.Meta[string(f.value.field(mapKey).value)] = string(f.value.field(mapValue).value)
		case servicePassingWeight:
			into.PassingWeight = uint32(f.varint)
		case serviceWarningWeight:
			into.WarningWeight = uint32(f.varint)
		case serviceTagOverride:
			into.EnableTagOverride = f.varint != 0
		case serviceLocality:
			into.Locality = &pb.Locality{Region: string(f.value.field(localityRegion).value), Zone: string(f.value.field(localityZone).value)}
		case serviceTaggedAddresses, serviceAgentTags, servicePorts:
			return s.Decode()
		}
	}
	return into
}

// summary is SummarizeService, which needs neither tags nor meta.
func (s StoredService) summary() Summary {
	if s.encoded == "" {
		return Summary{}
	}
	service := pb.Service{Name: s.Name}
	for f := range s.encoded.fields() {
		switch f.number {
		case serviceAddress:
			service.Address = string(f.value)
		case servicePort:
			service.Port = uint32(f.varint)
		case serviceSocketPath:
			service.SocketPath = string(f.value)
		case serviceTaggedAddresses, servicePorts:
			return SummarizeService(s.Decode())
		}
	}
	return SummarizeService(&service)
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

func storedCheck(saved encoded) StoredCheck { return readCheck(saved.one()) }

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

// peek is like that of a StoredService.
func (c StoredCheck) peek(into *pb.Check) *pb.Check {
	*into = pb.Check{Id: c.ID, ServiceId: c.ServiceID, Status: c.Status, Type: c.Type}
	for f := range c.encoded.fields() {
		switch f.number {
		case itemName:
			into.Name = string(f.value)
		case checkNotes:
			into.Notes = string(f.value)
		case checkOutput:
			into.Output = string(f.value)
		case checkInterval:
			into.Interval = int64(f.varint)
		case checkTimeout:
			into.Timeout = int64(f.varint)
		}
	}
	return into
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
	return SummarizeCheck(&pb.Check{ServiceId: c.ServiceID, Status: c.Status, Type: c.Type})
}
