package httpapi

import (
	"github.com/muster-registry/muster/acl"
	"github.com/muster-registry/muster/api"
)

const nameSchema = `{"type":"object","properties":{"name":{"type":"string"}},"required":["name"]}`

func describeTemplate(template acl.Template) api.ACLTemplate {
	described := api.ACLTemplate{TemplateName: template.Name, Description: template.Description, Template: template.Text}
	if template.TakesName() {
		described.Schema = nameSchema
	}
	return described
}

func (c *call) listTemplates() error {
	byName := map[string]api.ACLTemplate{}
	for _, template := range acl.Templates {
		byName[template.Name] = describeTemplate(template)
	}
	return c.reply(byName)
}

func (c *call) readTemplate() error {
	template, found := acl.FindTemplate(c.subject)
	if !found {
		return c.noRecord("templated policy")
	}
	return c.reply(describeTemplate(template))
}

func (c *call) previewTemplate() error {
	variables, err := decodeOptional[api.ACLTemplateVariables](c)
	if err != nil {
		return err
	}
	if err := acl.ValidTemplated(c.subject, variables.Name); err != nil {
		return err
	}
	template, _ := acl.FindTemplate(c.subject)
	return c.reply(api.ACLPolicy{Name: template.Name, Description: template.Description, Rules: template.Rules(variables.Name)})
}
