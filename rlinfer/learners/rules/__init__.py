"""Rules that a person can read: trees and linear scores."""
