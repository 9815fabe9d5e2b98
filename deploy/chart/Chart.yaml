apiVersion: v2
name: uai-gateway
description: A hub for AI agents, with mTLS, OAuth scopes, durable delivery and A2A
type: application
version: 0.1.0
