package httpapi

// byBeat is byItem for a heartbeat. The check is told of a refusal, which its service may be in no position to report.
func byBeat(c *call) error {
	err := byItem(c)
	if err != nil {
		c.Local.BeatRefused(c.subject, c.secret, err)
	}
	return err
}
